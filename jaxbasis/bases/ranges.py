"""The range of one dataset's variable, which may have gaps, be constant or be empty."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import eps
from jaxbasis.core.variables import everywhere

# Values closer than this many eps of their size differ by rounding alone, as 0.3 and 0.1 + 0.2 do.
ROUNDING = 8


def finite_range(x: Float[Array, "... n"]) -> tuple[Array, Array]:
    """The least and greatest finite values, or (0, 0) if there are none."""
    finite = jnp.isfinite(x)
    low, high = jnp.where(finite, x, jnp.inf).min(-1), jnp.where(finite, x, -jnp.inf).max(-1)
    return jnp.where(low <= high, low, 0), jnp.where(low <= high, high, 0)


def is_point(low: Array, high: Array) -> Array:
    return high - low <= ROUNDING * eps(low) * jnp.maximum(abs(low), abs(high))


def extent(low: Array, high: Array) -> Array:
    """A positive length to measure x by: the range, or for constant x its size."""
    return jnp.where(is_point(low, high), jnp.where(low == 0, 1, abs(low)), high - low)


def filled(x: Float[Array, "... n"], *, snap: bool = False) -> Array:
    """Harmless values where x is not finite. With `snap`, an x that is constant but for rounding becomes constant."""
    low, high = (end[..., None] for end in finite_range(lax.stop_gradient(x)))
    x = jnp.where(jnp.isfinite(x), x, low)
    # A constant x still has a slope: under a penalty, the fit moves as soon as it varies.
    return x + lax.stop_gradient(jnp.where(is_point(low, high), low - x, 0)) if snap else x


def without_gaps(x: Sequence[Array]) -> tuple[Sequence[Array], Bool[Array, " n"]]:
    """The variables `filled`, and the rows in which all were finite."""
    return jax.tree.map(filled, x), everywhere(jnp.isfinite, x)


def with_tails(polynomials: Callable[[Array], Any], u: Array, straight: bool) -> Any:
    """`polynomials(u)`, continued as lines outside [0, 1] if they are to be `straight`."""
    if not straight:
        return polynomials(u)
    inside = jnp.where(u < 0, 0, jnp.where(u > 1, 1, u))
    return jax.tree.map(jnp.add, *jax.jvp(polynomials, (inside,), (u - inside,)))
