"""Newton's method for any convex loss, for one dataset.

It follows the optimum of the `smoothed` loss as h falls. It has converged if each row has a slope, taken within the
last h of its η, such that together they give a gradient of 0. That proves an optimum, with kinks or without.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, eps, matmul
from jaxbasis.designs.design import to_band
from jaxbasis.solvers import smoothed
from jaxbasis.solvers.cholesky import cholesky
from jaxbasis.solvers.objective import Objective
from jaxbasis.solvers.smoothed import NARROWEST, NARROWING, Window
from jaxbasis.solvers.triangular import Triangular

# The `imbalance` that counts as 0.
_BALANCED = {"float64": 1e-10, "float32": 1e-5}
# Every row gets this share of the mean curvature, so that there is a step where the loss is straight.
_DAMPING = {"float64": 1e-13, "float32": 2e-6}
# The last h is at least this many eps of η.
_RESOLVED = {"float64": 256, "float32": 16}
# After so many long steps that leave no gradient, there is no optimum to find.
_PATIENCE = 10


class Optimum(NamedTuple):
    coef: Float[Array, " p"]
    converged: Array
    unique: Array
    unit: Array
    """A move of η that matters."""


class _State(NamedTuple):
    coef: Array
    h: Array
    steps: Array
    done: Array
    bends: Array
    concave: Array


def minimise(objective: Objective, start: Array, whitener: Float[Array, "p p"], skip: Array) -> Optimum:
    """`whitener` is R⁻¹ of the least-squares problem. Steps are solved for along its columns, which are orthonormal."""
    name, weights, total = start.dtype.name, objective.weights, objective.weights.sum()
    columns, roots = matmul(whitener.T, objective.columns), whitener.T * jnp.sqrt(2 * objective.penalty)[None]
    unit = _unit_of(objective, objective.eta(start))
    last, usual = NARROWEST[name] * unit, usual_curvature(objective, start, unit)

    def factorised(curvature: Array) -> tuple[Triangular, Array]:
        damping = _DAMPING[name] * jnp.maximum(divide((weights * curvature).sum(), total), usual)
        hessian = matmul(columns * (weights * (curvature + damping))[None], columns.T) + matmul(roots, roots.T)
        return cholesky(to_band(hessian[:, :, None], len(hessian)))[0], damping

    def whitened_gradient(coef: Array, slopes: Array) -> Array:
        return matmul(smoothed.gradient_of(objective, coef, slopes), whitener)

    def advance(state: _State) -> _State:
        coef, seen = state.coef, smoothed.window(objective, objective.eta(state.coef), state.h)
        factor = factorised(seen.curvature)[0]

        def newton(slopes: Array) -> Array:
            return -matmul(whitener, factor.solve_gram(whitened_gradient(coef, slopes)[:, None])[:, 0])

        moves = objective.moves(step := newton(seen.slope))
        slopes = jnp.clip(seen.slope + seen.curvature * moves, seen.lower, seen.upper)
        left = smoothed.imbalance(objective, seen, whitened_gradient(coef + step, slopes))
        # On its way to infinity a loss loses its slope, while the steps stay long.
        bends, length = state.bends | seen.bends.any(), abs(moves).max()
        balanced = (state.h <= last) & (left <= _BALANCED[name])
        done = balanced & (~bends | (length <= 100 * last))
        narrows = (state.h > last) & smoothed.may_narrow(objective, left)
        h = jnp.where(narrows, smoothed.narrowed(seen, state.h, unit), state.h)
        # The rows at a kink move with h, so as to keep their slopes.
        pulled = seen.slope - (1 - NARROWING) * jnp.where(seen.kinked, slopes - (seen.lower + seen.upper) / 2, 0)
        step = jnp.where(narrows, newton(2 * seen.slope - pulled), step)
        t = jnp.where(
            done,
            (length <= last).astype(h.dtype),
            smoothed.line_search(objective, coef, step, h, unit, done | ~going(state)),
        )
        stuck = (state.h <= last) & (t == 0) & ~done
        runs_off = balanced & (length > unit / 100)
        steps = jnp.where(stuck, most, state.steps + jnp.where(runs_off, most // _PATIENCE, 1).astype(jnp.int32))
        return _State(jnp.where(t > 0, coef + t * step, coef), h, steps, done, bends, state.concave | _is_concave(seen))

    def going(state: _State) -> Array:
        return ~skip & ~state.done & (state.steps < most)

    most, no = 200 + 30 * len(start), jnp.zeros((), bool)
    state = _State(start, unit, jnp.int32(0), no, no, no)
    state = loops.while_loop(going, advance, state)
    factor, damping = factorised(smoothed.window(objective, objective.eta(state.coef), last).curvature)
    # This counts the directions in which the damping is all the curvature there is.
    unique = damping * (weights * factor.leverages(columns[None])[0]).sum() < 0.5
    return Optimum(state.coef, state.done & ~state.concave & (unique | ~state.bends), unique, unit)


def usual_curvature(objective: Objective, coef: Array, unit: Array) -> Array:
    """That of a parabola with the rows' mean slope at a distance of one unit."""
    slopes = jnp.nan_to_num(smoothed.slopes_at(objective, objective.eta(coef))[1], posinf=0, neginf=0)
    mean = divide((objective.weights * abs(slopes)).sum(), objective.weights.sum())
    return jnp.where(mean > 0, mean / unit, 1)


def _is_concave(seen: Window) -> Array:
    return (seen.lower - seen.upper > eps(seen.lower) ** 0.5 * abs(seen.lower).max()).any()


def _unit_of(objective: Objective, eta: Array) -> Array:
    """The move downhill that halves the slope of half the rows, by bisection of its logarithm."""
    name, slopes = eta.dtype.name, smoothed.slopes_at(objective, eta)[1]
    reach = 0.4 * math.log(jnp.finfo(eta.dtype).max)
    rounding = jnp.maximum(_RESOLVED[name] * eps(eta) * jnp.where(objective.weights > 0, abs(eta), 0).max(), 1e-30)

    def steep(move: Array) -> Array:
        moved = smoothed.slopes_at(objective, eta - jnp.sign(slopes) * move)[1]
        return (jnp.sign(slopes) * moved > abs(slopes) / 2).sum()

    def bisect(_: Any, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        short = 2 * steep(jnp.exp(middle)) > count
        return jnp.where(short, middle, ends[0]), jnp.where(short, ends[1], middle)

    # Rows that are at their minimum already say nothing.
    count, low = steep(rounding), jnp.log(rounding)
    found = loops.fori_loop(0, 10, bisect, (low, jnp.full_like(low, reach)))[1]
    # A loss that falls for ever has no such move.
    return jnp.maximum(jnp.where(found < reach, jnp.exp(found), 1), rounding / NARROWEST[name])
