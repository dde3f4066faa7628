"""One spline on each dataset's own x, without ever building B.

On each piece a B-spline is a combination of the Bernstein polynomials of the local coordinate u. Sums of these over
the points of a piece are all that BᵀWB and BᵀWy need. Unlike plain powers of u they and their coefficients are never
negative, so nothing cancels and even a spline that barely touches the data keeps its digits.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbasis.bases.spline import Spline
from jaxbasis.core.arrays import add_up, divide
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
    # This changes no value. XLA stores the result of a lookup, where it would repeat the search for every use.
    piece = _at(jnp.minimum(index, last), piece)
    start = _at(edges, piece)
    return piece, divide(jnp.where(jnp.isnan(x), 0, x - start), _at(edges, piece + 1) - start), bernstein


def _at(table: Array, index: Any) -> Array:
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

    def _monomials(self, monomials: Callable[[Array], Any]) -> Any:
        """`monomials(u)`, continued in a straight line outside the boundary if the spline is natural."""
        if not self.natural:
            return monomials(self.u)
        inside = jnp.where(self.u < 0, 0, jnp.where(self.u > 1, 1, self.u))
        return jax.tree.map(jnp.add, *jax.jvp(monomials, (inside,), (self.u - inside,)))

    def matvec(self, coef: Array) -> Array:
        pieces = self.bernstein.shape[-1]
        coef = jnp.pad(coef, [(1, 1), (0, 0)]) if self.natural else coef
        local = jnp.stack([coef[i : i + pieces] for i in range(self._degree + 1)])
        polynomials = add_up(self._table * local[:, None])
        # A transpose would do, but XLA would then work out a piece's polynomial again for each of its points.
        by_dataset = np.arange(polynomials[0].size, dtype=np.int32).reshape(pieces, -1).T.ravel()
        flat = [_at(each.ravel(), by_dataset) for each in polynomials]
        index = self.piece + pieces * jnp.arange(polynomials.shape[-1], dtype=jnp.int32)[:, None]
        monomials = self._monomials(lambda u: [u**a * (1 - u) ** (self._degree - a) for a in range(len(flat))])
        terms = [_at(flat[a], index) * monomial for a, monomial in enumerate(monomials)]
        return functools.reduce(jnp.add, terms)

    def rmatvec(self, values: Array) -> Array:
        return self._right_side(self._sums(values[:, :, None] * self._monomials(lambda u: _lanes(u, self._degree))))

    def normal(self, weights: Array, y: Array) -> tuple[Band, Array]:
        d, values = self._degree, weights * y
        if self.natural:
            # The tails are no Bernstein polynomials. NaN sends a dataset with points out there to QR.
            weights = jnp.where((weights > 0) & ((self.u < 0) | (self.u > 1)), jnp.nan, weights)
        lanes = _lanes(self.u, 2 * d, d)
        for_gram = (np.arange(lanes.shape[2]) <= 2 * d)[None, None]
        sums = self._sums(jnp.where(for_gram, weights[:, :, None], values[:, :, None]) * lanes)
        return self._left_side(sums[: 2 * d + 1]), self._right_side(sums[2 * d + 1 :])

    def _sums(self, terms: Float[Array, "batch n terms"]) -> Float[Array, "terms pieces batch"]:
        """Each term summed over the points of each piece."""
        count, n, width = terms.shape
        pieces, blocks = self.bernstein.shape[-1], -(-n // _BLOCK)
        block = jnp.arange(count, dtype=jnp.int32)[:, None] * blocks + jnp.arange(n, dtype=jnp.int32)[None] // _BLOCK
        sums = jnp.zeros((count * blocks * pieces, width), terms.dtype)
        sums = sums.at[block * pieces + self.piece].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)
        return add_up(jnp.moveaxis(sums.reshape(count, blocks, pieces, width), 1, 0)).T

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


def _lanes(u: Float[Array, "batch n"], *degrees: int) -> Float[Array, "batch n terms"]:
    """uᵃ(1 − u)ᵈ⁻ᵃ for a = 0, …, d and each degree d, and then ones up to a multiple of four terms.

    Each is a product of factors u, 1 − u or 1, so the same instructions compute all the terms of a point at once.
    """
    factors = [["u"] * a + ["1-u"] * (d - a) + ["1"] * (max(degrees) - d) for d in degrees for a in range(d + 1)]
    table = np.array(factors + [["1"] * max(degrees)] * (-len(factors) % 4)).T[:, None, None]
    slopes, constants = ((table == "u") * 1 - (table == "1-u")).astype(u.dtype), (table != "u").astype(u.dtype)
    return functools.reduce(jnp.multiply, [a * u[:, :, None] + b for a, b in zip(slopes, constants, strict=True)])
