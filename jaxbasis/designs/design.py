"""What solvers know of B.

Arrays over observations are `(batch, n)`. Arrays over columns have the batch last, so that the many small
operations on them vectorise across datasets. A batch axis of length 1 is shared by every dataset.
"""

from abc import abstractmethod
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import einsum, opaque
from jaxbasis.core.pytree import Module

Band = Float[Array, "p width batch"]
"""The upper triangle of a matrix by rows: `band[j, k]` is its entry `[j, j + k]`."""


class Columns(NamedTuple):
    live: Bool[Array, "batch p"]
    noise: Float[Array, "batch p"]


class Design(Module):
    """The working columns of a model at the data, finite everywhere."""

    info: Columns
    nonfinite: Bool[Array, "batch n"]
    """The rows at which the model could not be evaluated. Its last axis may be shared too."""
    bandwidth: int = eqx.field(static=True)
    constant: str | None = eqx.field(static=True)
    """Whether the constant is the "first" column, the "sum" of all, or not known to be in the span."""

    @abstractmethod
    def matvec(self, coef: Float[Array, "p batch"]) -> Float[Array, "batch n"]:
        """Bω."""

    @abstractmethod
    def rmatvec(self, values: Float[Array, "batch n"]) -> Float[Array, "p batch"]:
        """Bᵀv."""

    @abstractmethod
    def normal(self, weights: Float[Array, "batch n"], weighted_y: Float[Array, "batch n"]) -> tuple[Band, Array]:
        """Both sides of the normal equations: the Gram matrix BᵀWB, and BᵀWy."""

    def square_gram(self, weights: Float[Array, "batch n"]) -> Float[Array, "batch p p"]:
        """BᵀWB in full."""
        upper = jnp.moveaxis(to_square(self.normal(weights, weights)[0]), -1, 0)
        return upper + jnp.triu(upper, 1).mT

    def dense(self) -> Float[Array, "batch p n"]:
        units = jnp.eye(self.size, dtype=self.info.noise.dtype)[:, :, None]
        return jax.vmap(self.matvec, out_axes=1)(units)

    def quadratic(self, matrix: Float[Array, "p p batch"]) -> Float[Array, "batch n"]:
        """bᵀMb for each row b, where M is symmetric."""
        columns = self.dense()
        return (einsum("bpq,bqn->bpn", jnp.moveaxis(matrix, -1, 0), columns) * columns).sum(1)

    def ones(self, like: Float[Array, "batch n"]) -> Float[Array, "batch n"]:
        """The constant function at the rows. It is not 1 at those that stand for no observation."""
        return jnp.ones_like(like[:1])

    def total_weight(self, weights: Float[Array, "batch n"]) -> Float[Array, " batch"]:
        return (weights * self.ones(weights) ** 2).sum(1)

    @property
    def size(self) -> int:
        return self.info.live.shape[1]


def to_band(square: Float[Array, "p p *rest"], width: int) -> Float[Array, "p width *rest"]:
    # With one more entry to each row, the diagonal lands in the first column.
    p, rest = len(square), square.shape[2:]
    flat = jnp.concatenate([square.reshape(p * p, *rest), jnp.zeros((p, *rest), square.dtype)])
    inside = np.add.outer(np.arange(p), np.arange(width)) < p
    return jnp.where(opaque(inside.reshape(p, width, *[1] * len(rest))), flat.reshape(p, p + 1, *rest)[:, :width], 0)


def to_square(band: Float[Array, "p width *rest"]) -> Float[Array, "p p *rest"]:
    """The upper triangular matrix of a band whose entries beyond the last column are 0."""
    p, width, *rest = band.shape
    padded = jnp.pad(band, [(0, 0), (0, p + 1 - width)] + [(0, 0)] * len(rest))
    return padded.reshape(p * (p + 1), *rest)[: p * p].reshape(p, p, *rest)
