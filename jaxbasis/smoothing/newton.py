"""Newton's method in ρ = log λ, for a batch, within bounds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import divide, eps
from jaxbasis.core.pytree import choose_last

Rho = Float[Array, "penalties batch"]

_LONGEST_STEP, _SHORTEST_STEP = 3, 1e-5
_MOST_STEPS = 100
# The search ends with a step that promises less than this. What is then left is about its square.
_LAST_GAIN = {"float64": 1e-9, "float32": 1e-4}


class Look(NamedTuple):
    value: Float[Array, " batch"]
    gradient: Rho
    hessian: Float[Array, "penalties penalties batch"]
    notes: Any = None
    """Whatever helps the next look, with the batch last."""


class Found(NamedTuple):
    rho: Rho
    value: Float[Array, " batch"]
    done: Bool[Array, " batch"]
    notes: Any = None


def minimise(
    look: Callable[[Rho, Any], Look],
    start: Rho,
    bounds: tuple[Rho, Rho],
    n: Array,
    skip: Any = False,
    notes: Any = None,
    longest: Any = _LONGEST_STEP,
) -> Found:
    """The value is a sum over `n` rows, which says how much of it is rounding. A dataset to `skip` keeps it at inf."""

    def advance(state: tuple[Found, Rho, Array, Array]) -> tuple[Found, Rho, Array, Array]:
        best, step, reach, count = state
        rho = jnp.clip(best.rho + step, *bounds)
        seen = look(rho, best.notes)
        better = (seen.value <= best.value + 16 * eps(rho) * (abs(best.value) + n)) & jnp.isfinite(seen.value)
        onward = _step(seen, rho, bounds)
        arrived = ~(-(seen.gradient * onward).sum(0) > _LAST_GAIN[rho.dtype.name])
        reach = jnp.where(better, jnp.minimum(1.5 * reach, longest), abs(step).max(0, keepdims=True) / 4)
        step = jnp.where(better, onward, step)
        step = step * jnp.minimum(divide(reach, abs(step).max(0, keepdims=True)), 1)
        moved = Found(jnp.where(arrived, jnp.clip(rho + step, *bounds), rho), seen.value, arrived, seen.notes)
        stayed = best._replace(done=reach[0] < _SHORTEST_STEP)
        found = choose_last(best.done, best, choose_last(better, moved, stayed))
        return found, step, reach, count + 1

    first = Found(start, jnp.full_like(start[0], jnp.inf), jnp.broadcast_to(skip, start[0].shape), notes)
    return lax.while_loop(
        lambda state: ~state[0].done.all() & (state[3] < _MOST_STEPS),
        advance,
        (first, jnp.zeros_like(start), longest + jnp.zeros_like(start[:1]), jnp.int32(0)),
    )[0]


def is_held(rho: Rho, gradient: Rho, bounds: tuple[Rho, Rho]) -> Bool[Array, "penalties batch"]:
    return ((rho <= bounds[0]) & (gradient > 0)) | ((rho >= bounds[1]) & (gradient < 0))


def _step(seen: Look, rho: Rho, bounds: tuple[Rho, Rho]) -> Rho:
    moving = ~is_held(rho, seen.gradient, bounds)
    step = -solve_definite(seen.hessian, seen.gradient, moving)
    # Far from its minimum a score goes as exp(±ρ), on which Newton's steps are of length 1 for ever.
    curvature = jnp.diagonal(seen.hessian).T
    far = (abs(abs(curvature) - abs(seen.gradient)) < abs(seen.gradient) / 20) & (step * seen.gradient < 0)
    step = jnp.where(far, step * _LONGEST_STEP, step)
    return jnp.where(jnp.isfinite(step), step, 0)


def solve_definite(hessian: Array, values: Rho, moving: Bool[Array, "penalties batch"]) -> Rho:
    """H⁻¹v for those that are `moving`, by Gauss–Jordan. Taking each pivot's size makes any H positive definite."""
    count = len(values)
    inside = moving[:, None] & moving[None]
    identity = jnp.eye(count, dtype=values.dtype)[:, :, None]
    system = jnp.concatenate([jnp.where(inside, hessian, 0), jnp.where(inside, identity, 0)], axis=1)

    def eliminate(system: Array, j: Any) -> tuple[Array, None]:
        row = system[j] / (abs(system[j, j]) + 100 * eps(system))[None]
        return jnp.where(
            (jnp.arange(count) == j)[:, None, None], row[None], system - system[:, j, None] * row[None]
        ), None

    system, _ = eliminate(system, 0) if count == 1 else lax.scan(eliminate, system, jnp.arange(count))
    return (system[:, count:] * jnp.where(moving, values, 0)[None]).sum(1)
