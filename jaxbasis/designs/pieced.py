"""One P-spline on each dataset's own x, from sums over its even pieces, without ever building B."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxbasis.bases.ranges import with_tails
from jaxbasis.core.arrays import add_up, einsum
from jaxbasis.designs.bernstein import lanes, normal_sums, piecewise, sum_by_bin
from jaxbasis.designs.design import Band, Design, to_band


class Pieced(Design):
    piece: Int[Array, "batch n"]
    u: Float[Array, "batch n"]
    table: Float[Array, "1 pieces order p"]
    """Each column's coefficients of uᵃ(1 − u)ᵈ⁻ᵃ."""
    tails: bool = eqx.field(static=True)

    def matvec(self, coef: Array) -> Array:
        return piecewise(einsum("kap,pb->akb", self.table[0], coef), self.piece, self.u, self.tails)

    def rmatvec(self, values: Array) -> Array:
        _, pieces, order, _ = self.table.shape
        monomials = with_tails(lambda u: lanes(u, order - 1), self.u, self.tails)
        return self._right_side(sum_by_bin(self.piece, pieces, values[:, :, None] * monomials).T)

    def normal(self, weights: Array, weighted_y: Array) -> tuple[Band, Array]:
        table, (_, pieces, order, _) = self.table[0], self.table.shape
        left, right = normal_sums(self.piece, self.u, pieces, order - 1, self.tails, weights, weighted_y)
        hankel = left[np.add.outer(np.arange(order), np.arange(order))]
        half = add_up(hankel[:, :, :, None] * jnp.swapaxes(table, 0, 1)[:, None, :, :, None])
        return to_band(einsum("kap,akqb->pqb", table, half), self.size), self._right_side(right)

    def _right_side(self, sums: Float[Array, "terms pieces batch"]) -> Array:
        return einsum("kap,akb->pb", self.table[0], sums[: self.table.shape[2]])
