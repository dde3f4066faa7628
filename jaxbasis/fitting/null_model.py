"""The constant that fits a GLM's data best alone."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide
from jaxbasis.families.exponential import ExponentialFamily
from jaxbasis.solvers.irls import Observations


def weighted_mean(data: Observations) -> Float[Array, " batch"]:
    return divide((data.weights * data.y).sum(1), data.weights.sum(1))


def null_level(family: ExponentialFamily, data: Observations, wanted: bool) -> Float[Array, " batch"]:
    """Its η, or 0 unless it is `wanted`."""
    mean, link = weighted_mean(data), family.link_function
    if not wanted:
        return jnp.zeros_like(mean)
    usable = ~family.is_extreme(mean)
    level = link(jnp.where(usable, mean, 0.5))
    if family.takes_any_y:
        # The link may have no such mean. The search then tends to the end of its range.
        inside = jnp.isfinite(lax.stop_gradient(level))
        level = link(jnp.where(inside, mean, weighted_mean(data._replace(y=family.guess(data.y, data.weights)))))
    elif data.offset is None:
        return level
    offset = jnp.zeros_like(data.y[:1]) if data.offset is None else data.offset

    def newton_step(data: Observations, level: Array) -> tuple[Array, Array]:
        """Also its length."""
        eta = data.with_offset(level[:, None])
        score, observed = ((data.weights * each).sum(1) for each in family.derivatives(data.y, eta, data.nuisance))
        unit = jnp.where(data.weights > 0, family.step_unit(eta) * jnp.ones_like(eta), 1e30).min(1)
        longest = lax.stop_gradient(unit) / (1 if family.has_default_link else 2)
        change = jnp.clip(divide(score, abs(observed)), -longest, longest)
        return change, abs(change) / longest

    def step(state: Any) -> Any:
        change, length = newton_step(fixed, state[0])
        return state[0] + change, length, state[2] + 1

    # A power must stay positive, so its start makes up for the least offset. Otherwise the greatest ones matter most.
    signed = -offset if link.is_power else offset
    fixed, top = lax.stop_gradient((data, jnp.where(data.weights > 0, signed, -1e30).max(1, keepdims=True)))
    exposure = divide((data.weights * jnp.exp(jnp.minimum(signed - top, 0))).sum(1), data.weights.sum(1))
    shift = -top[:, 0] if link.is_power else top[:, 0] + jnp.log(exposure) * family.has_default_link
    start = lax.stop_gradient(level - jnp.where(exposure > 0, shift, 0))
    # Offsets may lie hundreds of steps apart. A search that tends to the end of the range is there after 50.
    most = 50 if family.takes_any_y else 2000
    level = loops.while_loop(lambda s: (usable & (s[1] > 1e-4)).any() & (s[2] < most), step, (start, 1 + 0 * start, 0))[
        0
    ]
    return level + newton_step(data, level)[0]
