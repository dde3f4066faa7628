"""When rounding has cost too many digits: in a column, in a Cholesky factor, or in a sum of squares."""

from collections.abc import Callable
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.bases.ranges import ROUNDING
from jaxbasis.core.arrays import eps, if_any
from jaxbasis.designs.design import Design

# Residuals within this many eps of y are rounding error. Counting all such fits as equally exact lets the smallest win.
EXACT = 16

_MOST_CONDITION = {
    # Coefficients as they come have 13 digits. In float32 they are always refined.
    "unrefined": {"float64": 1e3, "float32": 0},
    # Where the rows are no longer at hand to refine with, 10 digits must do, or 4 in float32.
    "without rows": {"float64": 1e6, "float32": 1e3},
    # Up to 1 / √eps, one step of refinement restores every digit.
    "refined": {"float64": 2**26, "float32": 2**11.5},
    # Q = √W BR⁻¹ is then near enough to orthonormal to be made so, and no column is near to being dropped.
    "orthonormalised": {"float64": 1e10, "float32": 1e5},
}


def cholesky_is_safe(condition: Any, use: Literal["unrefined", "without rows", "refined", "orthonormalised"]) -> Any:
    """Whether the factor of a Gram matrix of about that condition number keeps enough digits."""
    return condition < _MOST_CONDITION[use][condition.dtype.name]


def has_cancelled(rss: Array, size: Array, n: int) -> Array:
    """Whether an rss that is a difference of sums of about `size` has lost too many digits.

    float64 keeps 11 digits. float32 keeps enough that n log(rss), and so AIC, is right to 0.02.
    """
    tolerance = 1e-11 if rss.dtype == jnp.float64 else min(1e-4, 0.02 / n)
    return eps(rss) * size > tolerance * rss


def explicit_where_cancelled(rss: Array, size: Array, n: int, explicit: Callable[[], Array]) -> Array:
    """An rss that is a difference, or where that `has_cancelled`, the one from `explicit` residuals."""
    cancelled = has_cancelled(rss, size, n)
    return if_any(cancelled, lambda: jnp.where(cancelled, explicit(), rss), lambda: rss)


def rounding_squares(total: Array) -> Array:
    """The rss below which a fit counts as exact, given the sum of y's squares."""
    return (EXACT * eps(total)) ** 2 * total + float(jnp.finfo(total.dtype).tiny) / eps(total)


def least_norms(design: Design, total_weight: Float[Array, " batch"]) -> Float[Array, "batch p"]:
    """The norm below which what is left of a column is the rounding of x, or too small to be squared twice."""
    noise = design.info.noise
    each = ROUNDING * eps(noise) * noise + float(jnp.finfo(noise.dtype).tiny) ** 0.25
    return each * jnp.sqrt(total_weight)[:, None]
