"""Least squares by the normal equations, ω = (BᵀWB)⁻¹BᵀWy, checked and mended where they lose digits."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, einsum, eps, if_any
from jaxbasis.core.pytree import choose, take_datasets
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.design import Band, Design, to_band, to_square
from jaxbasis.solvers import triangular
from jaxbasis.solvers.qr import QR
from jaxbasis.solvers.solver import Solution, Solver, has_cancelled, rounding_floor, squares_of
from jaxbasis.solvers.squares import Squares

# Up to this growth of rounding errors, float64 coefficients have 13 digits without refinement.
HARMLESS_GROWTH = 1e3
# QR takes the doubtful datasets in blocks whose columns hold about this many numbers.
_FALLBACK_BLOCK = 2**18
# A factor with more diagonals than these is found by matrix products.
_WIDE = 100


@dataclass(frozen=True)
class Cholesky(Solver):
    """The default solver. It refines its answer where digits were lost, and gives near-collinear datasets to `QR`."""

    hasty: ClassVar[bool] = True
    refines: ClassVar[bool] = True

    def minimise(self, design: Design, weights: Array, y: Array, fallback: bool) -> Solution:
        weighted_y = y if weights.dtype == bool else weights * y
        weights = weights.astype(y.dtype)
        gram, right = design.normal(weights, weighted_y)
        total_weight, weighted_sum = _constant_sums(design, gram, right, weights, y)
        factor, projected, growth = factorise(gram, right, rounding_floor(design, total_weight).T)
        coef = triangular.backward(factor, projected)
        total = (weighted_y * y).sum(1)
        squares = Squares(total - (projected**2).sum(0), total - divide(weighted_sum**2, total_weight), total)
        # Past this growth one step of refinement no longer restores every digit.
        settled = growth < eps(y) ** -0.5

        def refined() -> tuple[Array, Squares]:
            better = coef + triangular.solve_gram(factor, design.rmatvec(weights * (y - design.matvec(coef))))
            return better.T, squares_of(design, weights, y, better)

        if not self.refines:
            answer = coef.T, squares
        elif len(y) == 1 or y.dtype == jnp.float32:
            answer = refined()
        else:
            size = total + (coef**2 * gram[:, 0]).sum(0)
            rough = settled & ((growth > HARMLESS_GROWTH) | has_cancelled(squares.rss, size, y.shape[1]))
            answer = if_any(rough, lambda: choose(rough, refined(), (coef.T, squares)), lambda: (coef.T, squares))
        solution = Solution(
            *answer, jnp.moveaxis(factor, -1, 0), jnp.zeros_like(total), settled, jnp.ones_like(settled)
        )
        return _settle(solution, design, weights, y) if fallback else solution


class Unrefined(Cholesky):
    """For a caller that needs only half the digits of ω, and takes the residuals itself."""

    refines: ClassVar[bool] = False


@traced_once
def factorise(gram: Band, right: Float[Array, "p batch"], floor: Float[Array, "p batch"]) -> tuple[Band, Array, Array]:
    """R with RᵀR = `gram`, R⁻ᵀ`right`, and by how much a solve with R magnifies rounding errors.

    Pivots alone can hide ill conditioning. So, as in LINPACK, Rᵀt = ±√diag(gram) is solved on the way with the signs
    that make t grow, and the growth is the largest t². It is inf where a pivot fell under `floor`. A column that is
    exactly zero is dropped at no risk.
    """
    rows = (_by_products if gram.shape[1] > _WIDE else _by_updates)(gram, right, floor)
    growth = jnp.where((rows[:, 2] > 0) | (gram[:, 0] == 0), rows[:, 1] ** 2, jnp.inf).max(0)
    return rows[:, 2:], rows[:, 0], growth


def _next_row(given: Array, taken: Array, pivot: Any, least: Array) -> Array:
    """A row of [z, t, R], from that of [right, √diag(gram), gram] and what the rows above have taken from it."""
    left = jnp.where((np.arange(len(given)) == 1)[:, None] & (taken > 0), -given, given) - taken
    return left / jnp.sqrt(jnp.where(left[pivot] > (2 * least) ** 2, left[pivot], jnp.inf))[None]


def _by_updates(gram: Band, right: Array, floor: Array) -> Float[Array, "p 2+width batch"]:
    """Each step notes what its row takes from each of the next `width`."""
    _, width, count = gram.shape
    entry = np.arange(width + 2)
    seen_from_below = np.where(entry < 2, entry, entry + 1 + np.arange(width)[:, None])
    given = jnp.concatenate([right[:, None], jnp.sqrt(gram[:, :1]), gram], axis=1)

    def step(taken: Array, column: tuple[Array, Array]) -> tuple[Array, Array]:
        row = _next_row(column[0], taken[0], 2, column[1])
        padded = jnp.pad(row, [(0, width), (0, 0)])
        return jnp.pad(taken[1:], [(0, 1), (0, 0), (0, 0)]) + padded[3 : 3 + width, None] * padded[seen_from_below], row

    return loops.scan(step, jnp.zeros((width, width + 2, count), gram.dtype), (given, floor))[1]


def _by_products(gram: Band, right: Array, floor: Array) -> Float[Array, "p 2+width batch"]:
    """Each step finds what the rows above have taken by one product of a matrix and a vector."""
    p, width, count = gram.shape
    entry = jnp.arange(p + 2)[:, None]
    given = jnp.concatenate([right[:, None], jnp.sqrt(gram[:, :1]), to_square(gram)], axis=1)

    def step(j: Array, rows: Array) -> Array:
        row = _next_row(given[j], einsum("bk,bkq->qb", rows[:, :, 2 + j], rows), 2 + j, floor[j])
        return lax.dynamic_update_index_in_dim(rows, jnp.where((entry < 2) | (entry >= 2 + j), row, 0).T, j, 1)

    rows = jnp.moveaxis(loops.fori_loop(0, p, step, jnp.zeros((count, p, p + 2), gram.dtype)), 0, -1)
    return jnp.concatenate([rows[:, :2], to_band(rows[:, 2:], width)], axis=1)


def _constant_sums(design: Design, gram: Band, right: Array, weights: Array, y: Array) -> tuple[Array, Array]:
    """Σw and Σwy, read off the normal equations where they hold them."""
    if design.constant == "first":
        return gram[0, 0], right[0]
    if design.constant == "sum":
        return 2 * gram.sum((0, 1)) - gram[:, 0].sum(0), right.sum(0)
    return design.total_weight(weights), (weights * y).sum(1)


def _settle(solution: Solution, design: Design, weights: Array, y: Array) -> Solution:
    """Give the unsettled datasets to QR, a block at a time. With none, this costs nothing, under `vmap` too."""
    count, n = y.shape
    block = min(max(_FALLBACK_BLOCK // (n * design.size), 1), -(-count // 8))

    def step(solution: Solution) -> Solution:
        index = jnp.flatnonzero(~solution.settled, size=block, fill_value=solution.settled.argmin())
        mended = QR().minimise(take_datasets(design, index), weights[index], y[index], fallback=False)
        return jax.tree.map(lambda old, new: old.at[index].set(new), solution, mended)

    return loops.while_loop(lambda solution: ~solution.settled.all(), step, solution)
