"""Centres and widths for radial basis functions.

Nothing here depends on the order of the rows, on missing rows, or on the variables' units.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.bases.ranges import ROUNDING
from jaxbasis.bases.term import in_use
from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, eps, matmul

_MAX_STEPS = 100
# Evenly spaced points often lie midway between two centres. Favouring the earlier centre by this much squared
# distance settles such ties alike in any units.
_TIE_BREAK = 2e-6


def standardise(x: Float[Array, "d n"]) -> tuple[Array, Bool[Array, " n"], Array, Array]:
    """The complete rows scaled to mean 0 and SD 1, which rows those are, and the means and SDs."""
    complete = jnp.isfinite(x).all(0)
    count = complete.sum(dtype=x.dtype)
    first = lax.stop_gradient(jnp.where(complete.any(), x[:, complete.argmax()], 0))
    offsets = jnp.where(complete, x - first[:, None], 0)
    mean = divide(offsets.sum(1), count)
    centred = jnp.where(complete, offsets - mean[:, None], 0)
    variance = divide((centred**2).sum(1), count)
    varies = variance > (ROUNDING * eps(x) * first) ** 2
    sd = jnp.sqrt(jnp.where(varies, variance, 1))
    return jnp.where(varies[:, None], centred / sd[:, None], 0), complete, first + mean, sd


def cluster(z: Float[Array, "d n"], complete: Array, count: int, used: Any) -> tuple[Float[Array, "k d"], Array]:
    """The k-means centres of standardised points, and a width for each."""
    live = in_use(used, count)
    order = jnp.arange(count, dtype=z.dtype)

    def members(centers: Array) -> Array:
        distance = ((z[None] - centers[:, :, None]) ** 2).sum(1) + _TIE_BREAK * order[:, None]
        nearest = jnp.where(live[:, None], distance, jnp.inf).argmin(0)
        return ((nearest[None] == jnp.arange(count, dtype=nearest.dtype)[:, None]) & complete[None]).astype(z.dtype)

    def means(belongs: Array, points: Array, previous: Array) -> Array:
        sizes = belongs.sum(1, keepdims=True)
        return jnp.where(sizes > 0, divide(matmul(belongs, points.T), sizes), previous)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        centers = means(members(state[0]), z, state[0])
        return centers, (centers != state[0]).any(), state[2] + 1

    points, z = z, lax.stop_gradient(z)
    start = (_start(z, complete, order, live.sum(dtype=z.dtype)), jnp.asarray(True), jnp.asarray(0))
    found = loops.while_loop(lambda state: state[1] & (state[2] < _MAX_STEPS), step, start)[0]
    # With the clusters held fixed, centres and widths are smooth in the points.
    belongs = members(found)
    centers = means(belongs, points, found)
    spread = divide((belongs * ((points[None] - centers[:, :, None]) ** 2).sum(1)).sum(1), belongs.sum(1))
    # Twice a cluster's radius covers it. Reaching the nearest centre as well leaves no hole between clusters.
    squared = jnp.maximum(4 * spread, nearest_squared(centers, live))
    return centers, jnp.sqrt(jnp.where(squared > 0, squared, 1))


def nearest_squared(centers: Float[Array, "k d"], live: Bool[Array, " k"]) -> Float[Array, " k"]:
    """Each centre's squared distance to the nearest other that does not coincide with it, or 0 if there is none."""
    squared = ((centers[:, None] - centers[None]) ** 2).sum(2)
    least = jnp.where(live[None] & (squared > 0), squared, jnp.inf).min(1)
    return jnp.where(live & jnp.isfinite(least), least, 0)


def _start(z: Array, complete: Array, order: Array, used: Array) -> Array:
    """Evenly spaced ones among the distinct points, taken in their order along a seeded direction."""
    direction = np.random.default_rng(0).uniform(0.5, 1.5, len(z)).astype(z.dtype)
    along = jnp.where(complete, (direction[:, None] * z).sum(0), jnp.inf)
    index = along.argsort()
    along = along[index]
    seen = jnp.cumsum(jnp.concatenate([jnp.isfinite(along[:1]), (along[1:] > along[:-1]) & jnp.isfinite(along[1:])]))
    wanted = (2 * order + 1) * seen[-1].astype(z.dtype) // (2 * used)
    return z[:, index[(seen[None].astype(z.dtype) <= wanted[:, None]).sum(1) % len(index)]].T
