"""Special functions that run once for each observation, in forms that vectorise and do not cancel."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbasis.core.tracing import traced_once


def log(x: Array, less_one: Array | None = None) -> Array:
    """`less_one` is x − 1, where the caller has that more precisely."""
    if x.dtype == jnp.float64:
        return _log(x, x - 1 if less_one is None else less_one)
    return jnp.log(x) if less_one is None else jnp.where(x < 0.5, jnp.log(x), jnp.log1p(jnp.maximum(less_one, -0.75)))


def log1p(x: Array) -> Array:
    return _log(1 + x, x) if x.dtype == jnp.float64 else jnp.log1p(x)


@jax.custom_jvp
def _log_of(x: Array, less_one: Array) -> Array:
    """XLA's float64 logarithm runs one value at a time on a CPU, and would take most of a fit's time."""
    exponent = (lax.bitcast_convert_type(lax.stop_gradient(x) * math.sqrt(2), np.int64) >> 52) - 1023
    near = jnp.where(exponent == 0, less_one, x * lax.bitcast_convert_type((1023 - exponent) << 52, np.float64) - 1)
    # log(1 + f) = 2 artanh s, and |s| < 0.172.
    s = near / (2 + near)
    value = 2 * s * _horner([1 / k for k in range(1, 23, 2)], s * s) + exponent.astype(np.int32).astype(
        x.dtype
    ) * math.log(2)
    return jnp.where((x > 0) & (x < 1e307), value, jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, jnp.inf, jnp.nan)))


_log_of.defjvp(lambda values, tangents: (_log(*values), tangents[1] / values[0]))
_log = traced_once(_log_of)


def _horner(coefficients: list[float], x: Any) -> Any:
    return functools.reduce(lambda total, each: total * x + each, reversed(coefficients))


def excess(r: Array, exp_r: Array) -> Array:
    """eʳ − 1 − r."""
    small = abs(r) < 0.1
    near = jnp.where(small, r, 0)
    return jnp.where(small, near**2 * _horner([1 / math.factorial(k) for k in range(2, 11)], near), exp_r - 1 - r)


def stirling_rest(x: Array) -> Array:
    """log Γ(x) − (x − ½) log x + x − ½ log 2π, to 2e-14 from x = 8 on."""
    return _horner([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360], (1 / x) ** 2) * (1 / x)


@traced_once
def factorial_gap(x: Array) -> Array:
    """log x! − x log x + x, for x ≥ 0. It is all that a likelihood needs of Γ, and stays small for a large x."""
    positive = x > 0
    x = jnp.where(positive, x, 1)
    falling = functools.reduce(jnp.multiply, [1 - k * (1 / (x + 8)) for k in range(1, 8)])
    value = log(2 * math.pi * (x + 8) / falling**2) / 2 + stirling_rest(x + 8) + x * log1p(8 / x) - 8
    return jnp.where(positive, value, 0)
