"""What is known of a fit's quality, and the criteria that follow from a likelihood, with R's conventions."""

import math
import sys
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbasis.core.arrays import divide, namespace, root
from jaxbasis.fitting.status import Status, has_answer, is_usable
from jaxbasis.solvers.projection import Squares

CRITERIA = ("aic", "aicc", "bic", "gcv")
# These are in the units of y², and may be out of range where y is not.
SQUARES = ("gcv", "loocv")
# Candidates tie if their scores are as close as this share of the rss would put them. Rounding then picks no winner.
_TIE = 1e-10
# In AIC. It is less than a column costs, so of fits that are exact the smallest still wins.
_WIDEST_TIE = 1


class Statistics(NamedTuple):
    """One number each per dataset. The last five are None for a family that has no such thing of its own."""

    n: Array
    rank: Array
    edf: Array
    status: Array
    rss: Array
    r_squared: Array
    loglik: Array
    aic: Array
    aicc: Array
    bic: Array
    gcv: Array
    error_scale: Array
    """The root of what multiplies (BᵀWB + S)⁻¹ to give the covariance. Its square may be out of range."""
    deviance: Array | None = None
    sigma: Array | None = None
    theta: Array | None = None
    pearson: Array | None = None
    """Pearson's estimate of the dispersion, where the family takes that to be 1."""
    residual_df: Array | None = None
    """For a quasi family: n − edf, without the rows that are separated."""


def rounding_share(size: Any, loglik: Any, n: Any) -> Any:
    """The share of the rss that rounding may move, in a y of about that `size`. It is large only for a very close fit.

    Each residual is off by a few eps × size, at random. exp(−loglik / n) is about 4σ, in any units of the weights.
    eps is float64's: at float32's, ties would be wide enough to spoil ordinary choices.
    """
    xp = namespace(size, loglik)
    n = xp.maximum(n, 1).astype(size.dtype)
    with np.errstate(all="ignore"):
        share = xp.fmin(256 * sys.float_info.epsilon * size * xp.exp(loglik / n) / xp.sqrt(n), _WIDEST_TIE / n)
    return xp.where(xp.isnan(loglik), 0, share)


def worst_tie(criterion: str, score: Any, n: Any, share: Any = 0) -> Any:
    """The highest score that ties with `score`, given a `rounding_share`. One of the `SQUARES` may be its root."""
    return score * (1 + _TIE + share) if criterion in SQUARES else score + n.astype(score.dtype) * (_TIE + share)


def first_best(criterion: str, scores: Array, n: Array, share: Any = 0) -> Array:
    """Along the last axis, the position of the first score that ties with the least."""
    return (scores <= worst_tie(criterion, scores.min(-1), n, share)[..., None]).argmax(-1)


def error_scale(dispersion: Array, status: Array) -> Array:
    """For a dispersion that is estimated from the residuals."""
    return jnp.where(has_answer(status) & (status != int(Status.SATURATED)), root(dispersion), jnp.nan)


def small_sample(aic: Array, k: Array, n: Array) -> Array:
    """AICc."""
    spare = n - k - 1
    return jnp.where(spare > 0, aic + 2 * k * (k + 1) / jnp.where(spare > 0, spare, 1), jnp.inf)


def statistics_of(
    n: Array,
    rank: Array,
    edf: Array,
    status: Array,
    loglik: Array,
    others: Array | int,
    deviance: Array,
    null: Array,
    floor: Array,
) -> Statistics:
    """`others` counts what was estimated beside the curve: a scale, and λ. A deviance below `floor` is rounding."""
    usable, answered = is_usable(status), has_answer(status)
    count, k = jnp.maximum(n, 1).astype(deviance.dtype), edf + others
    free = count - edf
    aic, varies = 2 * (k - loglik), answered & (null > floor)
    return Statistics(
        n=n,
        rank=rank,
        edf=edf,
        status=status,
        error_scale=jnp.where(answered, jnp.ones_like(deviance), jnp.nan),
        rss=jnp.where(answered, deviance, jnp.nan),
        r_squared=jnp.where(varies, 1 - deviance / jnp.where(varies, null, 1), jnp.nan),
        loglik=jnp.where(usable, loglik, -jnp.inf),
        aic=jnp.where(usable, aic, jnp.inf),
        aicc=jnp.where(usable, small_sample(aic, k, count), jnp.inf),
        bic=jnp.where(usable, jnp.log(count) * k - 2 * loglik, jnp.inf),
        gcv=jnp.where(
            usable & (free > 0),
            jnp.where(deviance > floor, deviance, floor) * (count / jnp.where(free > 0, free, 1) ** 2),
            jnp.inf,
        ),
    )


def gaussian_statistics(
    squares: Squares,
    floor: Array,
    n: Array,
    log_weights: Array,
    rank: Array,
    edf: Array,
    status: Array,
    added: Array | int = 0,
) -> Statistics:
    """With σ² = rss / n, the maximum of Σ log N(yᵢ; ŷᵢ, σ² / wᵢ). Criteria count σ², and what is `added`."""
    count = jnp.maximum(n, 1).astype(squares.rss.dtype)
    rss = jnp.where(is_usable(status), jnp.where(squares.rss > floor, squares.rss, floor), 1)
    loglik = (log_weights - count * (jnp.log(rss) - jnp.log(count) + (1 + math.log(2 * math.pi)))) / 2
    found = statistics_of(n, rank, edf, status, loglik, 1 + added, squares.rss, squares.null, floor)
    return found._replace(error_scale=error_scale(divide(squares.rss, count - edf), status))
