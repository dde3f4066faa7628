"""One spline on each dataset's own x, without ever building B.

On each piece a B-spline is a combination of the Bernstein polynomials of the local coordinate u. Sums of these over
the points of a piece are all that BᵀWB and BᵀWy need. Unlike plain powers of u they and their coefficients are never
negative, so nothing cancels and even a spline that barely touches the data keeps its digits.
"""

from abc import abstractmethod

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxbasis.core.arrays import add_up, einsum
from jaxbasis.designs.bernstein import binomials, piecewise, sum_monomials
from jaxbasis.designs.design import Band, Design, to_band


class _Piecewise(Design):
    piece: Int[Array, "batch n"]
    u: Float[Array, "batch n"]
    degree: int = eqx.field(static=True)
    pieces: int = eqx.field(static=True)
    tails: bool = eqx.field(static=True)
    """Whether the curve goes on straight outside the boundary."""

    @abstractmethod
    def _polynomials(self, coef: Array) -> Float[Array, "order pieces batch"]:
        """The curve's coefficients of uᵃ(1 − u)ᵈ⁻ᵃ."""

    @abstractmethod
    def _right_side(self, sums: Float[Array, "terms pieces batch"]) -> Float[Array, "p batch"]: ...

    @abstractmethod
    def _gram(self, sums: Float[Array, "terms pieces batch"]) -> Band: ...

    def matvec(self, coef: Array) -> Array:
        return piecewise(self._polynomials(coef), self.piece, self.u, self.tails)

    def rmatvec(self, values: Array) -> Array:
        return self._right_side(sum_monomials(self.piece, self.pieces, self.u, self.tails, (values, self.degree)))

    def normal(self, weights: Array, weighted_y: Array) -> tuple[Band, Array]:
        if self.tails:
            # Straight tails are no Bernstein polynomials. NaN sends a dataset with points out there to QR.
            weights = jnp.where((weights != 0) & ((self.u < 0) | (self.u > 1)), jnp.nan, weights)
        # One pass sums w times the monomials of twice the degree, and wy times those of the degree.
        factors, split = ((weights, 2 * self.degree), (weighted_y, self.degree)), 2 * self.degree + 1
        sums = sum_monomials(self.piece, self.pieces, self.u, False, *factors)
        return self._gram(sums[:split]), self._right_side(sums[split:])


class LocalSplines(_Piecewise):
    """B-splines, of which a few touch each piece. With `tails`, the first and last are no columns."""

    bernstein: Float[Array, "batch order order pieces"]

    def _polynomials(self, coef: Array) -> Array:
        coef = jnp.pad(coef, [(1, 1), (0, 0)]) if self.tails else coef
        local = jnp.stack([coef[i : i + self.pieces] for i in range(self.degree + 1)])
        return add_up(_monomial_table(self.bernstein) * local[:, None])

    def _right_side(self, sums: Array) -> Array:
        return banded_right_side(self.bernstein, self.tails, sums)

    def _gram(self, sums: Array) -> Band:
        return banded_gram(self.bernstein, self.tails, sums)


class MixedSplines(_Piecewise):
    """Mixtures of B-splines, such as a P-spline's working columns, each of which touches every piece."""

    table: Float[Array, "1 pieces order p"]
    """Each column's coefficients of uᵃ(1 − u)ᵈ⁻ᵃ."""

    def _polynomials(self, coef: Array) -> Array:
        return einsum("kap,pb->akb", self.table[0], coef)

    def _right_side(self, sums: Array) -> Array:
        return einsum("kap,akb->pb", self.table[0], sums[: self.degree + 1])

    def _gram(self, sums: Array) -> Band:
        return to_band(dense_gram(self.table[0], _products(sums)), self.size)


def dense_gram(table: Float[Array, "pieces order p"], moments: Array) -> Float[Array, "p p batch"]:
    """From the sums over each piece of the products of two monomials, `(order, order, pieces, batch)`."""
    half = _times_table(moments[:, :, :, None], jnp.swapaxes(table, 0, 1)[..., None])
    return einsum("kap,akqb->pqb", table, half)


def banded_gram(bernstein: Array, natural: bool, sums: Float[Array, "terms pieces batch"]) -> Band:
    order, table = bernstein.shape[1], jnp.swapaxes(_monomial_table(bernstein), 0, 1)
    local = add_up(_times_table(_products(sums)[:, :, None], table)[:, :, None] * table[:, None])
    # local[i, j] joins functions piece + i and piece + j, so its row i goes on diagonals 0 to order − i − 1.
    rows = [jnp.pad(jnp.swapaxes(local[i, i:], 0, 1), [(0, 0), (0, i), (0, 0)]) for i in range(order)]
    gram = _assemble(rows, natural)
    return gram[:, : len(gram)]


def _products(sums: Float[Array, "terms pieces batch"]) -> Float[Array, "order order pieces batch"]:
    """Monomials a and b multiply to monomial a + b of twice the degree."""
    order = (len(sums) + 1) // 2
    return jnp.stack([sums[a : a + order] for a in range(order)])


def _times_table(moments: Array, table: Array) -> Array:
    return add_up(moments * table[:, None])


def _monomial_table(bernstein: Array) -> Float[Array, "order order pieces batch"]:
    """The coefficients of uᵃ(1 − u)ᵈ⁻ᵃ."""
    return jnp.moveaxis(bernstein, 0, -1) * binomials(bernstein.shape[1] - 1, bernstein.dtype).reshape(1, -1, 1, 1)


def banded_right_side(bernstein: Array, natural: bool, sums: Array) -> Array:
    table = jnp.swapaxes(_monomial_table(bernstein), 0, 1)
    return _assemble(list(add_up(table * sums[: len(table), None])), natural)


def _assemble(rows: list[Array], natural: bool) -> Array:
    """Add up each piece's share of each column, where `rows[i][piece]` belongs to column `piece + i`."""
    parts = [jnp.pad(row, [(i, len(rows) - 1 - i)] + [(0, 0)] * (row.ndim - 1)) for i, row in enumerate(rows)]
    total = sum(parts[1:], parts[0])
    return total[1:-1] if natural else total
