"""Student's t and Fisher's F. SciPy serves NumPy arrays. JAX has no t quantile, nor any slope in degrees of freedom."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special

from jaxbasis.core.arrays import namespace
from jaxbasis.likelihood.special import stirling_rest

# With more degrees of freedom than these in its denominator, F is χ² to within the rounding of its fraction.
_MOST_DF = {"float64": 1e9, "float32": 2e4}
_TERMS = 100


def f_tail(statistic: Any, df: Any, residual_df: Any) -> Any:
    """P(F > statistic). Arguments are positive, and `residual_df` may be inf."""
    if namespace(statistic, df, residual_df) is jnp:
        return jnp.exp(_log_f_tail(*jnp.broadcast_arrays(statistic, df, residual_df)))
    from scipy.special import chdtrc, fdtrc

    return np.where(np.isinf(residual_df), chdtrc(df, df * statistic), fdtrc(df, residual_df, statistic))


def t_critical(level: Any, df: Any) -> Any:
    """The t with P(|T| < t) = `level`. `df` is positive, and may be inf."""
    if namespace(level, df) is jnp:
        return _t_critical(*jnp.broadcast_arrays(jnp.asarray(1 - level, df.dtype), df))
    from scipy.special import ndtri, stdtrit

    distinct, which = np.unique(df, return_inverse=True)
    return -np.where(np.isinf(distinct), ndtri((1 - level) / 2), stdtrit(distinct, (1 - level) / 2)).astype(df.dtype)[
        which
    ]


@jax.jit
def _t_critical(tail: Array, df: Array) -> Array:
    """Newton's method in log t. The log of the tail is concave in that, so it closes in from above after one step."""

    def step(log_t: Array, _: None) -> tuple[Array, None]:
        value, slope = jax.jvp(
            lambda log_t: _log_f_tail(jnp.exp(2 * log_t), jnp.ones_like(df), df), (log_t,), (jnp.ones_like(log_t),)
        )
        return log_t - (value - jnp.log(tail)) / slope, None

    return jnp.exp(lax.scan(step, jnp.log(-special.ndtri(tail / 2)), length=7)[0])


@jax.jit
def _log_f_tail(statistic: Array, df: Array, residual_df: Array) -> Array:
    """The incomplete beta function, by its continued fraction (DLMF 8.17.22) on whichever side converges."""
    a, b = jnp.minimum(residual_df, _MOST_DF[statistic.dtype.name]) / 2, df / 2
    odds = jnp.clip(statistic * b / a, jnp.finfo(a.dtype).tiny ** 0.25, jnp.finfo(a.dtype).max ** 0.9)
    front = b * jnp.log(odds) - (a + b) * jnp.log1p(odds) - _log_beta(a, b)
    direct = odds * (a + 1) > b + 1
    a, b, x = jnp.where(direct, a, b), jnp.where(direct, b, a), jnp.where(direct, 1, odds) / (1 + odds)

    def step(rest: Array, m: Array) -> tuple[Array, None]:
        rest = 1 + (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2)) / rest
        return 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / rest, None

    side = front - jnp.log(a * lax.scan(step, jnp.ones_like(x), jnp.arange(_TERMS, dtype=x.dtype), reverse=True)[0])
    return jnp.where(direct, side, jnp.log1p(-jnp.exp(jnp.where(direct, -1, side))))


def _log_beta(a: Array, b: Array) -> Array:
    """JAX's `betaln` has seven digits. For a large a, Stirling's series gives log Γ(a + b) − log Γ(a) in full."""
    far = (a - 0.5) * jnp.log1p(b / a) + b * jnp.log(a + b) - b + stirling_rest(a + b) - stirling_rest(a)
    return special.gammaln(b) - jnp.where(a > 20, far, special.gammaln(a + b) - special.gammaln(a))
