"""The triangular factor of each design, and the systems that it solves, as scans over columns."""

import operator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import add_up, divide, einsum, matmul, opaque
from jaxbasis.core.platform import platform
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.design import Band, to_band, to_square

# With more diagonals than these, a factor's steps are long, and unrolling them adds more to compiling than it saves.
NARROW = 6


class Triangular(NamedTuple):
    """R, with RᵀR = BᵀWB. A dropped column has a row of zeros in it, and 0 in every solution.

    Its systems have the batch last, so that their many small steps vectorise across datasets.
    """

    band: Float[Array, "batch p width"]
    """`band[:, j, k]` is R's entry `[j, j + k]`."""

    @classmethod
    def of_band(cls, band: Band) -> "Triangular":
        return cls(jnp.moveaxis(band, -1, 0))

    @classmethod
    def of_square(cls, square: Float[Array, "p p batch"], width: int | None = None) -> "Triangular":
        return cls.of_band(to_band(square, width or len(square)))

    @property
    def _rows(self) -> Band:
        return jnp.moveaxis(self.band, 0, -1)

    @property
    def pivots(self) -> Float[Array, "batch p"]:
        return self.band[..., 0]

    @property
    def kept(self) -> Bool[Array, "batch p"]:
        """The columns that were not dropped."""
        return self.pivots > 0

    def square(self) -> Float[Array, "p p batch"]:
        return to_square(self._rows)

    def backward(self, values: Float[Array, "p *columns batch"]) -> Float[Array, "p *columns batch"]:
        """R⁻¹v."""
        return _substitute(self._rows, values)

    def forward(self, values: Float[Array, "p batch"]) -> Float[Array, "p batch"]:
        """R⁻ᵀv. Read from its last row and column, Rᵀ is upper triangular too."""
        row, diagonal = np.indices(self.band.shape[1:])
        above = len(row) - 1 - row - diagonal
        entries = self._rows[opaque(np.maximum(above, 0)), opaque(diagonal)]
        return _substitute(jnp.where(opaque((above >= 0)[:, :, None]), entries, 0), values[::-1])[::-1]

    def solve_gram(self, values: Float[Array, "p batch"]) -> Float[Array, "p batch"]:
        """(BᵀWB)⁻¹v."""
        return self.backward(self.forward(values))

    def inverse(self) -> Float[Array, "p p batch"]:
        return self.backward(jnp.eye(self.band.shape[1], dtype=self.band.dtype)[:, :, None])

    def leverages(self, columns: Float[Array, "batch p n"]) -> Float[Array, "batch n"]:
        """bᵀ(BᵀWB)⁻¹b for each row b of the columns."""
        inverse = self.inverse()
        if len(columns) == 1:
            # Fused with the sum, this product takes ten times as long.
            rows = lax.optimization_barrier(matmul(inverse.reshape(len(inverse), -1).T, columns[0]))
            return (rows.reshape(*inverse.shape[1:], -1) ** 2).sum(0)
        return (einsum("bpk,bpn->bkn", jnp.moveaxis(inverse, -1, 0), columns) ** 2).sum(1)

    @traced_once
    def null_vectors(self) -> Float[Array, "batch p p"]:
        """Column j is 0, unless j was dropped: then the unit combination of columns up to j that is 0 at the data."""
        identity = jnp.eye(self.band.shape[1], dtype=self.band.dtype)[:, :, None]
        vectors = jnp.where(self.kept.T[None], 0, identity - self.backward(self.square()))
        return jnp.moveaxis(divide(vectors, lax.stop_gradient(jnp.sqrt((vectors**2).sum(0, keepdims=True)))), -1, 0)


def times_transpose(matrix: Float[Array, "p k batch"]) -> Float[Array, "p p batch"]:
    """Of R⁻¹, this is (BᵀWB)⁻¹."""
    return einsum("ikb,jkb->ijb", matrix, matrix)


@traced_once
def _substitute(rows: Band, values: Float[Array, "p *columns batch"]) -> Float[Array, "p *columns batch"]:
    p, width, count = rows.shape
    rows = rows.reshape(p, width, *[1] * (values.ndim - 2), count)
    # Unrolled, a short window that is one array would be stored at each step.
    apart = p <= platform().unrolled and width <= NARROW

    def step(later: Any, given: tuple[Array, Array]) -> tuple[Any, Array]:
        row, value = given
        entry = divide(value - (sum(map(operator.mul, row[1:], later)) if apart else add_up(row[1:] * later)), row[0])
        return ([entry, *later] if apart else jnp.concatenate([entry[None], later]))[:-1], entry

    zeros = jnp.zeros((width - 1, *values.shape[1:-1], max(count, values.shape[-1])), values.dtype)
    return loops.recurrence(step, list(zeros) if apart else zeros, (rows, values), True, p if apart else 1)[1]
