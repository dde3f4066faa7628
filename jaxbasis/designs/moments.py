"""One spline on each dataset's own x, without ever building B.

On each piece a B-spline is a combination of the Bernstein polynomials of the local coordinate u. Sums of these over
the points of a piece are all that BᵀWB and BᵀWy need. Unlike plain powers of u they and their coefficients are never
negative, so nothing cancels and even a spline that barely touches the data keeps its digits.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbasis.bases.spline import Spline
from jaxbasis.core.arrays import divide
from jaxbasis.designs.design import Band, Design

# A running float32 sum of a million terms is 1% off, so longer datasets are summed in blocks of this many points.
_BLOCK = 1024


def locate(spline: Spline, x: Float[Array, " n"]) -> tuple[Array, Array, Array]:
    """For one dataset: each point's piece and its coordinate there, and the Bernstein coefficients."""
    edges, last, bernstein = spline.pieces()
    count = len(edges) - 1
    steps = (count - 1).bit_length()
    index = jnp.arange(1 << steps, dtype=jnp.int32)
    starts = jnp.where(index <= last, lax.stop_gradient(edges)[jnp.minimum(index, count)], jnp.inf)
    piece = jnp.zeros(x.shape, jnp.int32)
    for step in reversed(range(steps)):
        piece = jnp.where(x >= _at(starts, piece + (1 << step)), piece + (1 << step), piece)
    start = _at(edges, piece)
    return piece, divide(x - start, _at(edges, piece + 1) - start), bernstein


def _at(table: Array, index: Array) -> Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


class Moments(Design):
    piece: Int[Array, "batch n"]
    u: Float[Array, "batch n"]
    bernstein: Float[Array, "batch order order pieces"]
    natural: bool = eqx.field(static=True)
    """Whether the tails are straight, and the first and last functions of `bernstein` are no columns."""

    @property
    def _degree(self) -> int:
        return self.bernstein.shape[1] - 1

    @property
    def _table(self) -> Float[Array, "order order pieces batch"]:
        """The coefficients of uᵃ(1 − u)ᵈ⁻ᵃ."""
        binomials = np.array([math.comb(self._degree, a) for a in range(self._degree + 1)], self.u.dtype)
        return jnp.moveaxis(self.bernstein, 0, -1) * binomials.reshape(1, -1, 1, 1)

    def _monomials(self) -> list[Array]:
        if not self.natural:
            return _monomials(self.u, self._degree)
        inside = jnp.where(self.u < 0, 0, jnp.where(self.u > 1, 1, self.u))
        values, tails = jax.jvp(lambda u: _monomials(u, self._degree), (inside,), (self.u - inside,))
        return [value + tail for value, tail in zip(values, tails, strict=True)]

    def matvec(self, coef: Array) -> Array:
        pieces = self.bernstein.shape[-1]
        coef = jnp.pad(coef, [(1, 1), (0, 0)]) if self.natural else coef
        local = jnp.stack([coef[i : i + pieces] for i in range(self._degree + 1)])
        polynomials = (self._table * local[:, None]).sum(0)
        count = polynomials.shape[-1]
        flat = jnp.swapaxes(polynomials, 1, 2).reshape(len(polynomials), -1)
        index = self.piece + pieces * jnp.arange(count, dtype=jnp.int32)[:, None]
        terms = [_at(flat[a], index) * monomial for a, monomial in enumerate(self._monomials())]
        return sum(terms[1:], terms[0])

    def rmatvec(self, values: Array) -> Array:
        return self._right_side(self._sums([values * monomial for monomial in self._monomials()]))

    def gram(self, weights: Array) -> Band:
        return self._left_side(self._sums(self._gram_terms(weights)))

    def normal(self, weights: Array, y: Array) -> tuple[Band, Array]:
        left = self._gram_terms(weights)
        sums = self._sums(left + [weights * y * monomial for monomial in _monomials(self.u, self._degree)])
        return self._left_side(sums[: len(left)]), self._right_side(sums[len(left) :])

    def _gram_terms(self, weights: Array) -> list[Array]:
        if self.natural:
            # The tails are no Bernstein polynomials. NaN sends a dataset with points out there to QR.
            weights = jnp.where((weights > 0) & ((self.u < 0) | (self.u > 1)), jnp.nan, weights)
        return [weights * monomial for monomial in _monomials(self.u, 2 * self._degree)]

    def _sums(self, terms: list[Array]) -> Float[Array, "terms pieces batch"]:
        """Each term summed over the points of each piece."""
        stacked = jnp.stack(terms, axis=-1)
        count, n, width = stacked.shape
        pieces, blocks = self.bernstein.shape[-1], -(-n // _BLOCK)
        block = jnp.arange(count, dtype=jnp.int32)[:, None] * blocks + jnp.arange(n, dtype=jnp.int32)[None] // _BLOCK
        sums = jnp.zeros((count * blocks * pieces, width), stacked.dtype)
        sums = sums.at[block * pieces + self.piece].add(stacked, mode="promise_in_bounds", wrap_negative_indices=False)
        return sums.reshape(count, blocks, pieces, width).sum(1).T

    def _right_side(self, sums: Array) -> Array:
        return self._assemble(list((self._table * sums[None]).sum(1)))

    def _left_side(self, sums: Array) -> Band:
        order, table = self._degree + 1, self._table
        hankel = jnp.stack([sums[a : a + order] for a in range(order)])
        local = (table[None] * (table[:, :, None] * hankel[None]).sum(1)[:, None]).sum(2)
        # local[i, j] joins functions piece + i and piece + j, so its row i goes on diagonals 0 to order − i − 1.
        band = self._assemble([jnp.pad(jnp.swapaxes(local[i, i:], 0, 1), [(0, 0), (0, i), (0, 0)]) for i in range(order)])
        return band[:, : self.bandwidth]

    def _assemble(self, rows: list[Array]) -> Array:
        """Add up each piece's share of each column, where `rows[i][piece]` belongs to column `piece + i`."""
        parts = [jnp.pad(row, [(i, len(rows) - 1 - i)] + [(0, 0)] * (row.ndim - 1)) for i, row in enumerate(rows)]
        total = sum(parts[1:], parts[0])
        return total[1:-1] if self.natural else total


def _monomials(u: Array, degree: int) -> list[Array]:
    return [u**a * (1 - u) ** (degree - a) for a in range(degree + 1)]
