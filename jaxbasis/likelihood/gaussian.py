"""The Gaussian likelihood at its maximum, and the criteria that follow from it, with R's conventions."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import eps
from jaxbasis.likelihood.status import has_answer, is_usable

CRITERIA = ("aic", "aicc", "bic", "gcv")

# Residuals within this many eps of y are rounding error. Counting all such fits as equally exact lets the smallest win.
EXACT = 16


class Statistics(NamedTuple):
    """One number each per dataset."""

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


class Squares(NamedTuple):
    """Weighted sums of squares: of the residuals, of y about the null model, and of y itself."""

    rss: Array
    null: Array
    total: Array


def rounding_squares(total: Array) -> Array:
    """The rss below which a fit counts as exact, given the sum of y's squares."""
    return (EXACT * eps(total)) ** 2 * total + float(jnp.finfo(total.dtype).tiny) / eps(total)


def statistics(squares: Squares, n: Array, log_weights: Array, rank: Array, edf: Array, status: Array) -> Statistics:
    """With σ² = rss / n, the maximum of Σ log N(yᵢ; ŷᵢ, σ² / wᵢ). σ² counts as a parameter."""
    usable, answered = is_usable(status), has_answer(status)
    dtype = squares.rss.dtype
    floor = rounding_squares(squares.total)
    rss = jnp.where(usable, jnp.where(squares.rss > floor, squares.rss, floor), 1)
    count = jnp.maximum(n, 1).astype(dtype)
    deviance = count * (jnp.log(rss) - jnp.log(count) + (1 + math.log(2 * math.pi))) - log_weights
    k = edf + 1
    spare, free = count - k - 1, count - edf
    aic = deviance + 2 * k
    varies = answered & (squares.null > floor)
    return Statistics(
        n=n,
        rank=rank,
        edf=edf,
        status=status,
        rss=jnp.where(answered, squares.rss, jnp.nan),
        r_squared=jnp.where(varies, 1 - squares.rss / jnp.where(varies, squares.null, 1), jnp.nan),
        loglik=jnp.where(usable, -deviance / 2, -jnp.inf),
        aic=jnp.where(usable, aic, jnp.inf),
        aicc=jnp.where(usable & (spare > 0), aic + 2 * k * (k + 1) / jnp.where(spare > 0, spare, 1), jnp.inf),
        bic=jnp.where(usable, deviance + jnp.log(count) * k, jnp.inf),
        gcv=jnp.where(usable, rss * (count / jnp.where(free > 0, free, 1) ** 2), jnp.inf),
    )
