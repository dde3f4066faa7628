"""What is known of a fit's quality, and the criteria that follow from a likelihood, with R's conventions."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbasis.likelihood.status import has_answer, is_usable

CRITERIA = ("aic", "aicc", "bic", "gcv")


class Statistics(NamedTuple):
    """One number each per dataset. For Gaussian noise the last four follow from the others, and are None."""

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
    deviance: Array | None = None
    dispersion: Array | None = None
    """What multiplies (BᵀWB + S)⁻¹ to give the covariance."""
    sigma: Array | None = None
    theta: Array | None = None


def statistics_of(
    n: Array,
    rank: Array,
    edf: Array,
    status: Array,
    loglik: Array,
    others: int,
    deviance: Array,
    null: Array,
    floor: Array,
) -> Statistics:
    """`others` counts the parameters beside the curve's. A deviance below `floor` is rounding."""
    usable, answered = is_usable(status), has_answer(status)
    count, k = jnp.maximum(n, 1).astype(deviance.dtype), edf + others
    spare, free = count - k - 1, count - edf
    aic, varies = 2 * (k - loglik), answered & (null > floor)
    return Statistics(
        n=n,
        rank=rank,
        edf=edf,
        status=status,
        rss=jnp.where(answered, deviance, jnp.nan),
        r_squared=jnp.where(varies, 1 - deviance / jnp.where(varies, null, 1), jnp.nan),
        loglik=jnp.where(usable, loglik, -jnp.inf),
        aic=jnp.where(usable, aic, jnp.inf),
        aicc=jnp.where(usable & (spare > 0), aic + 2 * k * (k + 1) / jnp.where(spare > 0, spare, 1), jnp.inf),
        bic=jnp.where(usable, jnp.log(count) * k - 2 * loglik, jnp.inf),
        gcv=jnp.where(
            usable, jnp.where(deviance > floor, deviance, floor) * (count / jnp.where(free > 0, free, 1) ** 2), jnp.inf
        ),
    )
