"""The likelihood, dispersion and criteria of a fit whose family has a link."""

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide
from jaxbasis.likelihood.criteria import Statistics, error_scale, statistics_of
from jaxbasis.likelihood.gaussian import rounding_squares
from jaxbasis.likelihood.status import has_answer
from jaxbasis.smoothing import laplace
from jaxbasis.solvers.irls import Observed


def linked_statistics(
    unknowns: laplace.Unknowns,
    data: Observed,
    eta: Array,
    deviance: Array,
    null: Array,
    added: Array | int,
    n: Array,
    rank: Array,
    edf: Array,
    status: Array,
) -> Statistics:
    family, y, weights, count = unknowns.family, data.y, data.weights, n.astype(edf.dtype)
    mean, shape, loss, floor = family.mean(eta), data.shape, deviance / 2, rounding_squares(weights.sum(1))
    score = family.slopes(y, eta, shape)[0]
    # Where a mean has all but reached an end of its range, this quotient's own derivative would overflow.
    residuals = score / jnp.maximum(family.slopes(mean, eta, shape)[1], float(jnp.finfo(eta.dtype).tiny) ** 0.4)
    dispersion = divide((weights * score * residuals).sum(1), count - edf)
    if family.has_dispersion:
        if unknowns.shape:
            # Fletcher's (2012) correction, as in mgcv.
            times = (weights > 0).astype(y.dtype) if data.counts is None else data.counts
            skew = divide((times * family.variance_slope(mean) * residuals).sum(1), count)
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
        return found._replace(error_scale=error_scale(dispersion, status))
    known = has_answer(status) & (count - edf > 0.5)
    return found if family.has_theta else found._replace(pearson=jnp.where(known, dispersion, jnp.nan))
