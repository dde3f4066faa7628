"""Least squares by the normal equations, ω = (BᵀWB)⁻¹BᵀWy, checked and mended where they lose digits."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import einsum, first_flagged
from jaxbasis.core.platform import platform
from jaxbasis.core.pytree import take_datasets
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.design import Band, Design, to_band, to_square
from jaxbasis.solvers.projection import Projector, project, weighted
from jaxbasis.solvers.qr import QR
from jaxbasis.solvers.rounding import least_norms
from jaxbasis.solvers.solver import Solution, Solver
from jaxbasis.solvers.triangular import NARROW, Triangular

# A factor with more diagonals than these is found by matrix products.
_WIDE = 100


@dataclass(frozen=True)
class Cholesky(Solver):
    """The default solver. It refines its answer where digits were lost, and gives near-collinear datasets to `QR`."""

    has_fallback: ClassVar[bool] = True
    refine: ClassVar[bool | None] = None

    def factorise(self, design: Design, weights: Array) -> Projector:
        # There is no y yet, so the weights stand in for it.
        return _factorise(design, weights, weights)[0]

    def minimise(self, design: Design, weights: Array, y: Array, fallback: bool) -> Solution:
        # RᵀR = BᵀWB and z = R⁻ᵀBᵀWy, and then ω = R⁻¹z.
        projector, z = _factorise(design, weights.astype(y.dtype), weighted(weights, y))
        coef, squares = project(design, weights, y, projector, z, self.refine)
        settled = projector.settled
        solution = Solution(coef, squares, projector.factor, projector.null_tolerance, settled, jnp.ones_like(settled))
        return _fall_back(solution, design, weights.astype(y.dtype), y) if fallback else solution


class Unrefined(Cholesky):
    """For a caller that needs only half the digits of ω, and takes the residuals itself."""

    refine: ClassVar[bool | None] = False


def _factorise(design: Design, weights: Array, weighted_y: Array) -> tuple[Projector, Float[Array, "p batch"]]:
    gram, bty = design.normal(weights, weighted_y)  # BᵀWB, by diagonals: gram[:, 0] is the main one. And BᵀWy.
    factor, z, condition = cholesky(gram, bty, _least_pivots(design, weights, gram))
    return Projector(factor, jnp.zeros_like(condition), condition=condition, diagonal=gram[:, 0].T), z


@traced_once
def cholesky(gram: Band, right: Array | None = None, floor: Array | None = None) -> tuple[Triangular, Array, Array]:
    """R with RᵀR = `gram`, z = R⁻ᵀ`right`, and an estimate of the condition number of `gram`.

    Row j of R is (Gⱼ − Σᵢ RᵢⱼRᵢ) over the root of its own diagonal entry, where the sum is over the rows above. Any
    further column beside G comes out of that recurrence multiplied by R⁻ᵀ, which gives z.

    Pivots alone can hide ill conditioning. So, as in LINPACK, Rᵀt = ±√diag(gram) is solved in the same way, with the
    signs that make t grow, and the estimate is the largest t². It is inf where a pivot fell under `floor`. A column
    that is exactly zero is dropped at no risk.
    """
    right, floor = (jnp.zeros_like(gram[:, 0]) if each is None else each for each in (right, floor))
    rows = (_by_products if gram.shape[1] > _WIDE else _by_updates)(gram, right, floor)
    z, t, r = rows[:, 0], rows[:, 1], rows[:, 2:]
    condition = jnp.where((r[:, 0] > 0) | (gram[:, 0] == 0), t**2, jnp.inf).max(0)
    return Triangular.of_band(r), z, condition


def _least_pivots(design: Design, weights: Array, gram: Band) -> Float[Array, "p batch"]:
    """They go by Σw, which the Gram matrix holds if the constant is in the span."""
    if design.constant is None:
        return least_norms(design, design.total_weight(weights)).T
    return least_norms(design, gram[0, 0] if design.constant == "first" else 2 * gram.sum((0, 1)) - gram[:, 0].sum(0)).T


def _next_row(given: Array, sums: Array, pivot: Any, least: Array) -> Array:
    """A row of [z, t, R], from that of [right, √diag(gram), gram] and the sums over the rows above."""
    left = jnp.where((np.arange(len(given)) == 1)[:, None] & (sums > 0), -given, given) - sums
    return left / jnp.sqrt(jnp.where(left[pivot] > (2 * least) ** 2, left[pivot], jnp.inf))[None]


def _by_updates(gram: Band, right: Array, floor: Array) -> Float[Array, "p 2+width batch"]:
    """Each step adds its row's terms to the sums of the next `width` rows."""
    _, width, count = gram.shape
    entry = np.arange(width + 2)
    # A band starts each row at its diagonal, so this row's entries lie further along than the next rows' own.
    aligned = np.where(entry < 2, entry, entry + 1 + np.arange(width)[:, None])
    given = jnp.concatenate([right[:, None], jnp.sqrt(gram[:, :1]), gram], axis=1)

    def step(sums: Array, column: tuple[Array, Array]) -> tuple[Array, Array]:
        row = _next_row(column[0], sums[0], 2, column[1])
        padded = jnp.pad(row, [(0, width), (0, 0)])
        return jnp.pad(sums[1:], [(0, 1), (0, 0), (0, 0)]) + padded[3 : 3 + width, None] * padded[aligned], row

    start = jnp.zeros((width, width + 2, count), gram.dtype)
    return loops.recurrence(step, start, (given, floor), most=len(gram) if width <= NARROW else 1)[1]


def _by_products(gram: Band, right: Array, floor: Array) -> Float[Array, "p 2+width batch"]:
    """Each step finds its sums over the rows above by one product of a matrix and a vector."""
    p, width, count = gram.shape
    entry = jnp.arange(p + 2)[:, None]
    given = jnp.concatenate([right[:, None], jnp.sqrt(gram[:, :1]), to_square(gram)], axis=1)

    def step(j: Array, rows: Array) -> Array:
        row = _next_row(given[j], einsum("bk,bkq->qb", rows[:, :, 2 + j], rows), 2 + j, floor[j])
        return lax.dynamic_update_index_in_dim(rows, jnp.where((entry < 2) | (entry >= 2 + j), row, 0).T, j, 1)

    rows = jnp.moveaxis(loops.fori_loop(0, p, step, jnp.zeros((count, p, p + 2), gram.dtype)), 0, -1)
    return jnp.concatenate([rows[:, :2], to_band(rows[:, 2:], width)], axis=1)


def _fall_back(solution: Solution, design: Design, weights: Array, y: Array) -> Solution:
    """Give the unsettled datasets to QR, a block at a time. With none, this costs nothing, under `vmap` too."""
    count, n = y.shape
    most = count if platform().is_accelerator else -(-count // 8)
    block = min(max(platform().fallback_block // (n * design.size), 1), most)

    def step(solution: Solution) -> Solution:
        index = first_flagged(~solution.settled, block, seldom=True)
        # Only the observed information can have negative weights, which QR cannot take.
        mended = QR().minimise(take_datasets(design, index), jnp.maximum(weights[index], 0), y[index], fallback=False)
        return jax.tree.map(lambda old, new: old.at[index].set(new), solution, mended)

    return loops.while_loop(lambda solution: ~solution.settled.all(), step, solution)
