"""Student's t and Fisher's F. JAX has no t quantile, nor any slope in degrees of freedom.

SciPy serves long NumPy arrays. A few values are worked out here, since importing it takes as long as importing JAX.
"""

import functools
import math
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbasis.core import loops
from jaxbasis.core.arrays import namespace
from jaxbasis.core.tracing import traced_once
from jaxbasis.families.special import stirling_rest

# With more degrees of freedom than these in its denominator, F is χ² to within the rounding of its fraction.
_MOST_DF = {"float64": 1e9, "float32": 2e4}
_TERMS, _NEWTON_STEPS = 100, 7
# Up to so many values, with up to so many degrees of freedom, take a few milliseconds and keep ten digits.
_FEW, _EXACT_DF = 1000, 1e5


def f_tail(statistic: Any, df: Any, residual_df: Any) -> Any:
    """P(F > statistic). Arguments are positive, and `residual_df` may be inf."""
    if namespace(statistic, df, residual_df) is jnp:
        return jnp.exp(_traced_log_tail(*jnp.broadcast_arrays(statistic, df, residual_df))[0])
    from scipy.special import chdtrc, fdtrc

    return np.where(np.isinf(residual_df), chdtrc(df, df * statistic), fdtrc(df, residual_df, statistic))


def t_tail(statistic: np.ndarray, df: float) -> np.ndarray:
    """P(|T| > |statistic|), on the host. `df` is positive, and may be inf."""
    statistic = abs(statistic).astype(float)
    if np.isinf(df):
        return np.vectorize(math.erfc, [float])(statistic / math.sqrt(2))
    with np.errstate(all="ignore"):
        if statistic.size > _FEW or df > _EXACT_DF:
            return f_tail(statistic**2, 1, df)
        log_tail = _log_f_tail(*np.broadcast_arrays(statistic**2, 1.0, float(df)))[0]
        return np.where(np.isinf(statistic), 0, np.exp(log_tail))


def t_critical(level: Any, df: Any) -> Any:
    """The t with P(|T| < t) = `level`. `df` is positive, and may be inf."""
    if namespace(level, df) is jnp:
        return _traced_quantile(*jnp.broadcast_arrays(jnp.asarray(1 - level, df.dtype), df))
    distinct, which = np.unique(df, return_inverse=True)
    if len(distinct) <= _FEW and not (distinct[np.isfinite(distinct)] > _EXACT_DF).any():
        return _few_quantiles(1 - float(level), tuple(distinct.tolist())).astype(df.dtype)[which]
    from scipy.special import ndtri, stdtrit

    tail = (1 - level) / 2
    return -np.where(np.isinf(distinct), ndtri(tail), stdtrit(distinct, tail)).astype(df.dtype)[which]


@functools.lru_cache(maxsize=64)
def _few_quantiles(tail: float, dfs: tuple[float, ...]) -> np.ndarray:
    df, normal = np.array(dfs), -NormalDist().inv_cdf(tail / 2)
    log_t = np.full_like(df, math.log(normal) if normal > 0 else -np.inf)
    finite = np.isfinite(df) & (normal > 0)
    with np.errstate(all="ignore"):
        for _ in range(4 * _NEWTON_STEPS):
            step = _newton_step(log_t[finite], tail, df[finite])
            log_t[finite] += step
            if not (abs(step) > 1e-7).any():
                break
        return np.exp(log_t)


@traced_once
def _traced_quantile(tail: Any, df: Any) -> Any:
    from jax.scipy.special import ndtri

    start = jnp.log(-ndtri(tail / 2))
    return jnp.exp(loops.fori_loop(0, _NEWTON_STEPS, lambda _, log_t: log_t + _newton_step(log_t, tail, df), start))


def _newton_step(log_t: Any, tail: Any, df: Any) -> Any:
    """The log of the tail is concave in log t, so Newton's method closes in from above after one step."""
    xp = namespace(log_t, df)
    log_tail, log_density = _log_f_tail(xp.exp(2 * log_t), xp.ones_like(df), df)
    return (log_tail - xp.log(tail)) * xp.exp(log_tail - log_density) / 2


def _log_f_tail(statistic: Any, df: Any, residual_df: Any) -> tuple[Any, Any]:
    """The logs of the tail, and of the density of log F.

    The tail is the incomplete beta function, by its continued fraction (DLMF 8.17.22) on whichever side converges.
    """
    xp = namespace(statistic, df, residual_df)
    a, b = xp.minimum(residual_df, _MOST_DF[statistic.dtype.name]) / 2, df / 2
    odds = xp.clip(statistic * b / a, np.finfo(a.dtype).tiny ** 0.25, np.finfo(a.dtype).max ** 0.9)
    front = b * xp.log(odds) - (a + b) * xp.log1p(odds) - _log_beta(a, b)
    direct = odds * (a + 1) > b + 1
    a, b, x = xp.where(direct, a, b), xp.where(direct, b, a), xp.where(direct, 1, odds) / (1 + odds)

    def numerators(m: Any) -> tuple[Any, Any]:
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        return even, (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))

    def fold(rest: Any, terms: tuple[Any, Any]) -> Any:
        return 1 - terms[1] / (1 + terms[0] / rest)

    m, ones = np.arange(_TERMS, dtype=x.dtype)[::-1], xp.ones_like(x)
    if xp is np:
        fraction = functools.reduce(fold, zip(*numerators(m.reshape(-1, *[1] * x.ndim)), strict=True), ones)
    else:
        fraction = loops.scan(lambda rest, m: (fold(rest, numerators(m)), None), ones, m)[0]
    side = front - xp.log(a * fraction)
    return xp.where(direct, side, xp.log1p(-xp.exp(xp.where(direct, -1, side)))), front


_traced_log_tail = traced_once(_log_f_tail)


def _log_beta(a: Any, b: Any) -> Any:
    """JAX's `betaln` has seven digits. For a large a, Stirling's series gives log Γ(a + b) − log Γ(a) in full."""
    xp = namespace(a, b)
    log_gamma = np.vectorize(math.lgamma, [float]) if xp is np else jax.lax.lgamma
    far = (a - 0.5) * xp.log1p(b / a) + b * xp.log(a + b) - b + stirling_rest(a + b) - stirling_rest(a)
    return log_gamma(b) - xp.where(a > 20, far, log_gamma(a + b) - log_gamma(a))
