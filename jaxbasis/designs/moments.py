"""One spline on each dataset's own x, without ever building B.

On each piece a B-spline is a combination of the Bernstein polynomials of the local coordinate u. Sums of these over
the points of a piece are all that BᵀWB and BᵀWy need. Unlike plain powers of u they and their coefficients are never
negative, so nothing cancels and even a spline that barely touches the data keeps its digits.
"""

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxbasis.bases.ranges import with_tails
from jaxbasis.core.arrays import add_up
from jaxbasis.designs.bernstein import binomials, lanes, normal_sums, piecewise, sum_by_bin
from jaxbasis.designs.design import Band, Design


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
        return jnp.moveaxis(self.bernstein, 0, -1) * binomials(self._degree, self.u.dtype).reshape(1, -1, 1, 1)

    def matvec(self, coef: Array) -> Array:
        pieces = self.bernstein.shape[-1]
        coef = jnp.pad(coef, [(1, 1), (0, 0)]) if self.natural else coef
        local = jnp.stack([coef[i : i + pieces] for i in range(self._degree + 1)])
        return piecewise(add_up(self._table * local[:, None]), self.piece, self.u, self.natural)

    def rmatvec(self, values: Array) -> Array:
        monomials = with_tails(lambda u: lanes(u, self._degree), self.u, self.natural)
        return self._right_side(sum_by_bin(self.piece, self.bernstein.shape[-1], values[:, :, None] * monomials).T)

    def normal(self, weights: Array, weighted_y: Array) -> tuple[Band, Array]:
        pieces = self.bernstein.shape[-1]
        left, right = normal_sums(self.piece, self.u, pieces, self._degree, self.natural, weights, weighted_y)
        return self._left_side(left), self._right_side(right)

    def _right_side(self, sums: Array) -> Array:
        return self._assemble(list(add_up(jnp.swapaxes(self._table, 0, 1) * sums[: self._degree + 1, None])))

    def _left_side(self, sums: Array) -> Band:
        order, table = self._degree + 1, jnp.swapaxes(self._table, 0, 1)
        hankel = jnp.stack([sums[a : a + order] for a in range(order)])
        half = add_up(table[:, None] * hankel[:, :, None])
        local = add_up(half[:, :, None] * table[:, None])
        # local[i, j] joins functions piece + i and piece + j, so its row i goes on diagonals 0 to order − i − 1.
        rows = [jnp.pad(jnp.swapaxes(local[i, i:], 0, 1), [(0, 0), (0, i), (0, 0)]) for i in range(order)]
        return self._assemble(rows)[:, : self.bandwidth]

    def _assemble(self, rows: list[Array]) -> Array:
        """Add up each piece's share of each column, where `rows[i][piece]` belongs to column `piece + i`."""
        parts = [jnp.pad(row, [(i, len(rows) - 1 - i)] + [(0, 0)] * (row.ndim - 1)) for i, row in enumerate(rows)]
        total = sum(parts[1:], parts[0])
        return total[1:-1] if self.natural else total
