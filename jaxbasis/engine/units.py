"""Fitting float32 data in units of its own size: the square of a y of 1e-20 or 1e20 is out of float32's range."""

import functools
import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.core.pytree import Data
from jaxbasis.engine.estimate import Estimate
from jaxbasis.likelihood.criteria import CRITERIA, Statistics
from jaxbasis.likelihood.families import LINKED

# Sizes are rounded to a power of this, so ordinary data keeps the unit 1 and dividing by a unit is exact.
_STEP = 16


def in_own_units(data: Data, family: str = "gaussian") -> tuple[Data, Float[Array, " batch"] | None]:
    """Data whose weighted y is of a moderate size, and each dataset's unit. It is None in float64 and with a link."""
    if data.y.dtype == jnp.float64 or family in LINKED:
        return data, None
    weights = 1 if data.weights is None else data.weights
    unused = functools.reduce(jnp.logical_or, map(jnp.isnan, data.x), weights == 0)
    sizes = lax.stop_gradient(abs(data.y) * jnp.sqrt(weights))
    largest = jnp.where(jnp.isfinite(sizes) & ~unused, sizes, 0).max(1)
    steps = jnp.clip(jnp.frexp(largest)[1], -112, 112) // _STEP
    unit = jnp.asarray([2.0 ** (_STEP * k) for k in range(-7, 8)], data.y.dtype)[steps + 7]
    return data._replace(y=jnp.where(unused, 0, data.y) / unit[:, None]), unit


def restore_coef(coef: Array, unit: Array | None) -> Array:
    return coef if unit is None else coef * unit[:, None]


def restore_criterion(name: str, values: Array, n: Array, unit: Array | None) -> Array:
    if unit is None:
        return values
    if name in ("gcv", "loocv"):
        return values * unit * unit
    return values + 2 * n.astype(unit.dtype) * jnp.log2(unit) * math.log(2)


def restore_estimate(found: Estimate, unit: Array | None) -> Estimate:
    progress = found.progress
    if progress is not None and progress.losses is not None:
        progress = progress._replace(losses=restore_coef(restore_coef(progress.losses, unit), unit))
    return Estimate(found.frame, restore_coef(found.coef, unit), restore_statistics(found.statistics, unit), progress)


def restore_statistics(found: Statistics, unit: Array | None) -> Statistics:
    if unit is None:
        return found
    changed: dict[str, Any] = {name: restore_criterion(name, getattr(found, name), found.n, unit) for name in CRITERIA}
    loglik = restore_criterion("loglik", -2 * found.loglik, found.n, unit) / -2
    changed |= {"error_scale": found.error_scale * unit, "sigma": None if found.sigma is None else found.sigma * unit}
    return found._replace(rss=found.rss * unit * unit, loglik=loglik, **changed)
