"""Newton's method in ρ = log λ, for a batch, within bounds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import divide, eps
from jaxbasis.core.loops import until_done
from jaxbasis.core.pytree import choose_last
from jaxbasis.solvers.elimination import solve_definite

Rho = Float[Array, "penalties batch"]

_LONGEST_STEP, _SHORTEST_STEP = 3, 1e-5
_TRUSTED_STEPS, _MOST_STEPS = 10, 100
# The search ends with a step that promises less than this. What is then left is about its square.
_LAST_GAIN = {"float64": 1e-9, "float32": 1e-4}


class Evaluation(NamedTuple):
    value: Float[Array, " batch"]
    gradient: Rho
    hessian: Float[Array, "penalties penalties batch"]
    carry: Any = None
    """Whatever helps the next evaluation, with the batch last."""


class Minimum(NamedTuple):
    rho: Rho
    value: Float[Array, " batch"]
    done: Bool[Array, " batch"]
    carry: Any = None


class _State(NamedTuple):
    best: Minimum
    step: Rho
    reach: Float[Array, "1 batch"]
    taken: Array
    history: tuple[Rho, Array] | None
    """The best point's gradient, and the Hessian that BFGS has learnt."""


def minimise(
    evaluate: Callable[[Rho, Any, Any], Evaluation],
    start: Rho,
    bounds: tuple[Rho, Rho],
    size: Array,
    skip: Any = False,
    carry: Any = None,
    longest: Any = _LONGEST_STEP,
    block: int | None = None,
    last_gain: float = 0,
    failure_cost: int = 1,
    approximate: bool = False,
) -> Minimum:
    """`evaluate(rho, carry, index)` sees all the datasets at once, or a `block` of them.

    The value is a sum of about `size`, which says how much of it is rounding. A dataset to `skip` keeps it at inf.
    An evaluation that finds no finite value uses up `failure_cost` of the steps. A Hessian that is `approximate` may
    send a search to and fro, so one that goes on for long turns to BFGS.
    """
    zeros = jnp.zeros_like(start)
    limits = bounds[0] + zeros, bounds[1] + zeros, size + zeros[0], longest + zeros[:1]

    def advance(index: Any, state: _State) -> _State:
        (best, step, reach, taken, history), (low, high, size, longest) = state, (each[..., index] for each in limits)
        rho = jnp.clip(best.rho + step, low, high)
        seen = evaluate(rho, best.carry, index)
        better = (seen.value <= best.value + 16 * eps(rho) * (abs(best.value) + size)) & jnp.isfinite(seen.value)
        hessian = seen.hessian
        if history is not None:
            diagonal = jnp.eye(len(rho), dtype=rho.dtype)[:, :, None] * abs(hessian)
            learnt = choose_last(
                taken >= _TRUSTED_STEPS, _bfgs(history[1], rho - best.rho, seen.gradient - history[0]), diagonal
            )
            hessian = choose_last(taken >= _TRUSTED_STEPS, learnt, hessian)
            history = choose_last(better, seen.gradient, history[0]), learnt
        onward = _step(seen, hessian, rho, (low, high))
        arrived = ~(-(seen.gradient * onward).sum(0) > max(last_gain, _LAST_GAIN[rho.dtype.name]))
        reach = jnp.where(better[None], jnp.minimum(1.5 * reach, longest), abs(step).max(0, keepdims=True) / 4)
        step = jnp.where(better[None], onward, step)
        step = step * jnp.minimum(divide(reach, abs(step).max(0, keepdims=True)), 1)
        moved = Minimum(jnp.where(arrived[None], jnp.clip(rho + step, low, high), rho), seen.value, arrived, seen.carry)
        best = choose_last(better, moved, best._replace(done=reach[0] < _SHORTEST_STEP))
        return _State(best, step, reach, taken + jnp.where(jnp.isfinite(seen.value), 1, failure_cost), history)

    first = Minimum(start, jnp.full_like(start[0], jnp.inf), jnp.broadcast_to(skip, start[0].shape), carry)
    history = (zeros, zeros[None] * zeros[:, None]) if approximate else None
    state = _State(first, zeros, limits[3], jnp.zeros(start.shape[1], jnp.int32), history)
    block = block or start.shape[1]
    return until_done(
        advance, lambda state: ~state.best.done & (state.taken < _MOST_STEPS), state, block, last=True
    ).best


def _bfgs(hessian: Array, moved: Rho, change: Rho) -> Array:
    """A positive definite Hessian, updated for a `change` of the gradient, with Powell's damping."""
    pushed = (hessian * moved[None]).sum(1)
    expected, met = ((each * moved).sum(0, keepdims=True) for each in (pushed, change))
    change = jnp.where(met > expected / 5, change, pushed + divide(0.8 * expected, expected - met) * (change - pushed))
    gained, lost = (divide(each[None] * each[:, None], (each * moved).sum(0)[None, None]) for each in (change, pushed))
    return jnp.where(jnp.isfinite(gained).all((0, 1), keepdims=True), hessian + gained - lost, hessian)


def is_held(rho: Rho, gradient: Rho, bounds: tuple[Rho, Rho]) -> Bool[Array, "penalties batch"]:
    return ((rho <= bounds[0]) & (gradient > 0)) | ((rho >= bounds[1]) & (gradient < 0))


def _step(seen: Evaluation, hessian: Array, rho: Rho, bounds: tuple[Rho, Rho]) -> Rho:
    moving = ~is_held(rho, seen.gradient, bounds)
    step = -solve_definite(hessian, seen.gradient, moving)
    # Far from its minimum a score goes as exp(±ρ), on which Newton's steps are of length 1 for ever.
    curvature = jnp.diagonal(seen.hessian).T
    far = (abs(abs(curvature) - abs(seen.gradient)) < abs(seen.gradient) / 20) & (step * seen.gradient < 0)
    step = jnp.where(far, step * _LONGEST_STEP, step)
    return jnp.where(jnp.isfinite(step), step, 0)


def with_gradient(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    """For a function each of whose values depends on its own element alone."""
    return lambda rho: jax.jvp(function, (rho,), (jnp.ones_like(rho),))
