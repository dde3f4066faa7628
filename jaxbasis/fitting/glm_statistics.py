"""The likelihood, dispersion and criteria of a fit whose family has a link."""

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide
from jaxbasis.fitting.criteria import Statistics, error_scale, statistics_of
from jaxbasis.fitting.status import has_answer
from jaxbasis.smoothing import laplace
from jaxbasis.solvers.irls import Observations
from jaxbasis.solvers.rounding import rounding_squares


def glm_statistics(
    options: laplace.Options,
    data: Observations,
    eta: Array,
    deviance: Array,
    null: Array,
    added: Array | int,
    separated: tuple[Array, Array] | None,
    n: Array,
    rank: Array,
    edf: Array,
    status: Array,
) -> Statistics:
    """`separated` has those rows, if any may be, and their `silent_df`."""
    family, y, weights, count = options.family, data.y, data.weights, n.astype(edf.dtype)
    mean, shape, loss, floor = family.mean(eta), data.shape, deviance / 2, rounding_squares(weights.sum(1))
    score = family.slopes(y, eta, shape)[0]
    # Where a mean has all but reached an end of its range, this quotient's own derivative would overflow.
    residuals = score / jnp.maximum(family.slopes(mean, eta, shape)[1], float(jnp.finfo(eta.dtype).tiny) ** 0.4)
    spare = count - edf if separated is None else count - edf - separated[1]
    known = has_answer(status) & (spare > 0.5)
    dispersion = divide((weights * score * residuals).sum(1), jnp.where(known, spare, 0))
    if family.has_dispersion:
        if options.shape:
            # Fletcher's (2012) correction, as in mgcv.
            times = (weights > 0).astype(y.dtype) if data.counts is None else data.counts
            times = times if separated is None else jnp.where(separated[0], 0, times)
            skew = divide((times * family.variance_slope(mean) * residuals).sum(1), times.sum(1))
            dispersion /= 1 + jnp.maximum(skew, -0.9)
        else:
            shape = (jnp.where(n > 0, weights.sum(1), 1) / jnp.maximum(deviance, floor))[:, None]
        loss = shape[:, 0] * jnp.maximum(deviance, floor) / 2
    loglik = laplace.summed(family.reported_saturated, data, shape) - loss
    others = int(family.has_theta or family.has_dispersion) + added
    found = statistics_of(n, rank, edf, status, loglik, others, deviance, null, floor)
    rss, deviance, theta = (
        jnp.where(has_answer(status), each, jnp.nan)
        for each in ((weights * (y - mean) ** 2).sum(1), deviance, shape[:, 0])
    )
    found = found._replace(rss=rss, deviance=deviance, theta=theta if family.has_theta else None)
    if not family.has_likelihood:
        found = found._replace(**dict.fromkeys(["loglik", "aic", "aicc", "bic"], jnp.full_like(rss, jnp.nan)))
    if family.has_dispersion:
        scale = jnp.where(known, error_scale(dispersion, status), jnp.nan)
        return found._replace(error_scale=scale, residual_df=None if family.side(y) is None else spare)
    return found if family.has_theta else found._replace(pearson=jnp.where(known, dispersion, jnp.nan))
