"""A convex loss with its kinks rounded off, and its minimum along a line, for one dataset.

A row with a kink within h of its η takes the slope of the chord from η − h to η + h. That turns |r| into Huber's loss,
whose optimum tends to that of |r| as h falls.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, eps, matmul
from jaxbasis.solvers.objective import Objective

# The last h, in units of η. The fitted values end about this close to their optimum.
NARROWEST = {"float64": 1e-8, "float32": 1e-4}
# Each h is this share of the one before.
NARROWING = 0.1
# A line search ends where this share of the first slope is left, or after so many trials.
_LEVEL, _MOST_TRIALS = 0.01, 80


class Window(NamedTuple):
    """The loss of each row within h of its η. Slopes are NaN where the loss is not finite."""

    slope: Array
    curvature: Array
    lower: Array
    upper: Array
    """The slopes at its ends."""
    kinked: Array
    bends: Array
    """Whether its curvature varies smoothly, as that of a loss must whose minimum may lie at infinity."""


def slopes_at(objective: Objective, eta: Array) -> tuple[Array, Array]:
    """Each row's loss, and its slope."""
    values, slopes = jax.jvp(objective.losses, (eta,), (jnp.ones_like(eta),))
    return values, jnp.where(jnp.isfinite(values), slopes, jnp.nan)


def window(objective: Objective, eta: Array, h: Array) -> Window:
    def at(eta: Array) -> tuple[Array, Array, Array]:
        (values, slopes), (_, second) = jax.jvp(lambda eta: slopes_at(objective, eta), (eta,), (jnp.ones_like(eta),))
        return values, slopes, jnp.where(jnp.isfinite(second), second, 0)

    ends = jnp.stack([eta - h, eta + h])
    values, (lower, upper), second = jax.vmap(at)(ends)
    width, jump = lax.stop_gradient(ends[1] - ends[0]), upper - lower
    kinked = jump > 2 * width * second.max(0) + 64 * eps(eta) * (abs(lower) + abs(upper))
    chord = divide(values[1] - values[0], width)
    # Only rounding takes the chord's slope outside those at its ends.
    chord += lax.stop_gradient(jnp.clip(chord, lower, upper) - chord)
    curvature = jnp.where(kinked, divide(jump, width), jnp.maximum(second.mean(0), 0))
    bends = (second > 0).all(0) & (second[0] != second[1])
    return Window(jnp.where(kinked, chord, (lower + upper) / 2), curvature, lower, upper, kinked, bends)


def gradient_of(objective: Objective, coef: Array, slopes: Array) -> Array:
    return matmul(objective.columns, objective.weights * slopes) + 2 * objective.penalty * coef


def imbalance(objective: Objective, seen: Window, whitened_gradient: Array) -> Array:
    """The share of the rows' slopes that does not cancel in a gradient, which is taken along orthonormal columns."""
    slopes = jnp.sqrt(objective.weights) * jnp.maximum(abs(seen.lower), abs(seen.upper))
    size = jnp.maximum(slopes.max(), float(jnp.finfo(slopes.dtype).tiny) ** 0.5)
    return jnp.sqrt(((whitened_gradient / size) ** 2).sum() / jnp.maximum(((slopes / size) ** 2).sum(), 1))


def may_narrow(objective: Objective, imbalance: Array) -> Array:
    """Whether what is left is small beside one row's slope. If it is NaN, h has left the domain of the loss."""
    count = (objective.weights > 0).sum().astype(imbalance.dtype)
    return ~(imbalance > jnp.maximum(0.01 / count, 100 * eps(imbalance)))


def narrowed(seen: Window, h: Array, unit: Array) -> Array:
    """With no kink in sight, h has no more to do."""
    last = NARROWEST[h.dtype.name] * unit
    return jnp.where(seen.kinked.any() | jnp.isnan(seen.slope).any(), jnp.maximum(h * NARROWING, last), last)


def line_search(objective: Objective, coef: Array, step: Array, h: Array, unit: Array, idle: Array) -> Array:
    """The multiple of a step at which the loss stops falling. It goes by slopes, which keep digits that losses lose.

    A dataset that is `idle` has finished, and must not hold up the others in its batch.
    """
    eta, moves = objective.eta(coef), objective.moves(step)

    def derivatives(t: Array) -> tuple[Array, Array]:
        seen, pull = window(objective, eta + t * moves, h), 2 * objective.penalty * step
        first = (objective.weights * moves * seen.slope).sum() + (pull * (coef + t * step)).sum()
        return first, (objective.weights * moves**2 * seen.curvature).sum() + (pull * step).sum()

    def advance(state: Any) -> Any:
        low, t, high, _, trials = state
        slope, curvature = derivatives(t)
        level = abs(slope) <= -_LEVEL * start
        low, high = jnp.where(level | (slope < 0), t, low), jnp.where(slope < 0, high, t)
        newton = t - divide(slope, curvature)
        # Newton's method can creep, so every other trial halves the bracket.
        trusted = (newton > low) & (newton < jnp.minimum(high, 4 * t)) & (trials % 2 == 0)
        halved = jnp.where(high == jnp.inf, 4 * t, jnp.where(low > 0, (low + high) / 2, high / 8))
        return low, jnp.where(trusted, newton, halved), high, level | ((high - low) * length <= rounding), trials + 1

    zero, length, rounding = jnp.zeros_like(h), abs(moves).max(), eps(h) * (abs(eta).max() + unit)
    start, first = derivatives(zero)[0], 4 * unit / jnp.maximum(length, 4 * unit)
    state = zero, first, zero + jnp.inf, idle | ~(start < 0), jnp.int32(0)
    return loops.while_loop(lambda state: ~state[3] & (state[4] < _MOST_TRIALS), advance, state)[0]
