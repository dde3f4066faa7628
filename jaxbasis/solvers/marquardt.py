"""Levenberg–Marquardt as an optax optimiser, for the few parameters that enter a basis nonlinearly."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide, matmul
from jaxbasis.solvers.elimination import solve_symmetric

_FIRST_DAMPING = 1e-2
# Parameters come scaled so that 1 is a large move. A longer step than this is apt to skip a basin, unless the
# parameter has come much farther than that already.
_LONGEST_STEP = 0.5
# But a parameter that starts near 0 has too small a scale. It is faint if it takes this many units to change the fit
# by the size of the residuals, and may then go a good part of that way.
_FAINT = 1e5


class _State(NamedTuple):
    """The best point so far, and what is known of it."""

    point: Array
    value: Array
    grad: Array
    hessian: Array
    promised: Array
    """The decrease that the quadratic model predicted for the step being tried."""
    damping: Array
    growth: Array
    longest: Array
    scale: Array
    """Each parameter's greatest curvature so far. Damping by the present one would let a flat parameter run wild."""
    length: Array
    """Of the step being tried, as a share of the longest."""


def levenberg_marquardt() -> Any:
    """Its `update` takes `value` and a Gauss–Newton `hessian`. After a step uphill it sets out again from before."""
    import optax

    def init(params: Any) -> _State:
        def scalar(value: float) -> Array:
            return jnp.asarray(value, params.dtype)

        blank = jnp.zeros_like(params)
        known = params, scalar(jnp.inf), blank, jnp.outer(blank, blank)
        return _State(*known, scalar(0), scalar(_FIRST_DAMPING), scalar(2), blank, blank, scalar(1))

    def update(updates: Any, state: Any, params: Any = None, *, value: Array, hessian: Array, **_: Any) -> Any:
        better = value < state.value
        # Nielsen's rule: the better the model predicted the decrease, the less damping.
        gain = jnp.where(state.promised > 0, divide(state.value - value, state.promised), 0.5)
        damping = state.damping * jnp.where(better, jnp.maximum(1 / 10, 1 - (2 * gain - 1) ** 3), state.growth)
        point, value, grad, hessian = jax.tree.map(
            lambda new, old: jnp.where(better, new, old), (params, value, updates, hessian), tuple(state[:4])
        )
        scale = jnp.maximum(state.scale, jnp.diag(hessian))
        step = -solve_symmetric((hessian + jnp.diag(damping * scale))[:, :, None], grad[:, None])[:, 0]
        # Later a faint parameter means that two terms have run together, and a leap would lose one of them.
        reach = jnp.sqrt(divide(value, jnp.diag(hessian)))
        at_start = jnp.where(reach > _FAINT, reach / 3, _LONGEST_STEP)
        longest = jnp.where(jnp.isinf(state.value), at_start, state.longest)
        # More damping alone may not shorten a step that failed, if that had been cut short.
        length = (abs(step) / jnp.maximum(longest, abs(point) / 2)).max()
        allowed = jnp.minimum(length, jnp.where(better, 1, state.length / 2))
        step = step * divide(allowed, length)
        promised = -(step * (grad + matmul(hessian, step) / 2)).sum()
        growth = jnp.where(better, 2, 2 * state.growth)
        state = _State(point, value, grad, hessian, promised, damping, growth, longest, scale, allowed)
        return point + step - params, state

    return optax.GradientTransformationExtraArgs(init, update)  # pyright: ignore[reportArgumentType]


def has_run_off(states: _State) -> Array:
    """For a batch of states: whether some parameter has lost nearly all the effect that it once had."""
    return (jnp.diagonal(states.hessian, 0, 1, 2) < 1e-4 * states.scale).any(1)
