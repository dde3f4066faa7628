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

    def matvec(self, coef: Array) -> Array:
        pieces = self.bernstein.shape[-1]
        coef = jnp.pad(coef, [(1, 1), (0, 0)]) if self.natural else coef
        local = jnp.stack([coef[i : i + pieces] for i in range(self._degree + 1)])
        return piecewise(add_up(_monomial_table(self.bernstein) * local[:, None]), self.piece, self.u, self.natural)

    def rmatvec(self, values: Array) -> Array:
        monomials = with_tails(lambda u: lanes(u, self._degree), self.u, self.natural)
        sums = sum_by_bin(self.piece, self.bernstein.shape[-1], values[:, :, None] * monomials).T
        return _right_side(self.bernstein, self.natural, sums)

    def normal(self, weights: Array, weighted_y: Array) -> tuple[Band, Array]:
        pieces = self.bernstein.shape[-1]
        sums = normal_sums(self.piece, self.u, pieces, self._degree, self.natural, weights, weighted_y)
        return normal_equations(self.bernstein, self.natural, *sums)


def normal_equations(bernstein: Array, natural: bool, left: Array, right: Array) -> tuple[Band, Array]:
    """From each piece's sums, `(terms, pieces, batch)`, of w and of wy times its monomials."""
    order, table = bernstein.shape[1], jnp.swapaxes(_monomial_table(bernstein), 0, 1)
    hankel = jnp.stack([left[a : a + order] for a in range(order)])
    half = add_up(table[:, None] * hankel[:, :, None])
    local = add_up(half[:, :, None] * table[:, None])
    # local[i, j] joins functions piece + i and piece + j, so its row i goes on diagonals 0 to order − i − 1.
    rows = [jnp.pad(jnp.swapaxes(local[i, i:], 0, 1), [(0, 0), (0, i), (0, 0)]) for i in range(order)]
    gram = _assemble(rows, natural)
    return gram[:, : len(gram)], _right_side(bernstein, natural, right)


def _monomial_table(bernstein: Array) -> Float[Array, "order order pieces batch"]:
    """The coefficients of uᵃ(1 − u)ᵈ⁻ᵃ."""
    return jnp.moveaxis(bernstein, 0, -1) * binomials(bernstein.shape[1] - 1, bernstein.dtype).reshape(1, -1, 1, 1)


def _right_side(bernstein: Array, natural: bool, sums: Array) -> Array:
    table = jnp.swapaxes(_monomial_table(bernstein), 0, 1)
    return _assemble(list(add_up(table * sums[: len(table), None])), natural)


def _assemble(rows: list[Array], natural: bool) -> Array:
    """Add up each piece's share of each column, where `rows[i][piece]` belongs to column `piece + i`."""
    parts = [jnp.pad(row, [(i, len(rows) - 1 - i)] + [(0, 0)] * (row.ndim - 1)) for i, row in enumerate(rows)]
    total = sum(parts[1:], parts[0])
    return total[1:-1] if natural else total
