"""M-estimates, which give less weight to large residuals. Their constants make them 95% efficient for normal noise."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import divide, namespace

# The median of the size of a standard normal value.
_NORMAL_MAD = 0.6744897501960817


def huber(z: Any) -> Any:
    """The weight of a residual of z scales."""
    return 1.345 / namespace(z).maximum(abs(z), 1.345)


def bisquare(z: Any) -> Any:
    return (1 - (namespace(z).minimum(abs(z), 4.685) / 4.685) ** 2) ** 2


def mad_scale(residuals: Float[Array, "batch n"], used: Bool[Array, "batch n"]) -> Float[Array, " batch"]:
    """The median size of the residuals, as an estimate of σ."""
    sizes = jnp.where(used, abs(residuals), jnp.inf)
    fixed, n = lax.stop_gradient(sizes), used.sum(1).astype(sizes.dtype)

    def around(cut: Array) -> tuple[Array, Array, Array]:
        """How many are at most `cut`, the largest of those, and the smallest of the others."""
        below = fixed <= cut[:, None]
        parts = below.astype(cut.dtype), jnp.where(below, fixed, 0), jnp.where(below, jnp.inf, fixed)
        starts = tuple(jnp.asarray(start, cut.dtype) for start in (0, 0, jnp.inf))
        return lax.reduce(parts, starts, lambda a, b: (a[0] + b[0], lax.max(a[1], b[1]), lax.min(a[2], b[2])), (1,))

    def narrow(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        # Bisecting between values of the data takes about log n passes, which is ten times as fast as XLA's sort.
        low, high = ends
        count, under, over = around(jnp.where((low + high) / 2 < high, (low + high) / 2, low))
        return jnp.where((2 * count < n) & (low < high), over, low), jnp.where(2 * count < n, high, under)

    # No median is more than twice the mean.
    most = 2.001 * divide(jnp.where(used, fixed, 0).sum(1), n)
    _, lower = lax.while_loop(
        lambda ends: (ends[0] < ends[1]).any(), narrow, (jnp.zeros_like(n), jnp.where(most < jnp.inf, most, 0))
    )
    count, _, over = around(lower)
    middle = [fixed == each[:, None] for each in (lower, jnp.where(2 * count > n, lower, over))]
    lower, upper = (divide(jnp.where(at & used, sizes, 0).sum(1), at.sum(1).astype(n.dtype)) for at in middle)
    return (lower + upper) / (2 * _NORMAL_MAD)
