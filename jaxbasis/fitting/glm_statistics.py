"""The likelihood, dispersion and criteria of a generalised linear model."""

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
    deviances: tuple[Array, Array],
    counts: tuple[Array, Array, Array, Array],
    added: Array | int,
    separated: tuple[Array, Array] | None,
) -> Statistics:
    """From the deviances of the fit and the null model, and n, rank, edf and status.

    `separated` has those rows, if any may be, and their `silent_df`.
    """
    (deviance, null), (n, rank, edf, status) = deviances, counts
    family, y, weights, count = options.family, data.y, data.weights, n.astype(edf.dtype)
    mean, zeta, nuisance, loss = family.link_function.mean(eta), family.own_predictor(eta), data.nuisance, deviance / 2
    score, floor = family.own_derivatives(y, zeta, nuisance)[0], rounding_squares(family.deviance_scale(y, weights))
    # Where a mean has all but reached an end of its range, this quotient's own derivative would overflow.
    residuals = score / jnp.maximum(family.own_information(zeta, nuisance), float(jnp.finfo(eta.dtype).tiny) ** 0.4)
    spare = count - edf if separated is None else count - edf - separated[1]
    known = has_answer(status) & (spare > 0.5)
    dispersion = divide((weights * score * residuals).sum(1), jnp.where(known, spare, 0))
    if family.has_dispersion:
        if options.nuisance:
            # Fletcher's (2012) correction, as in mgcv.
            times = (weights > 0).astype(y.dtype) if data.counts is None else data.counts
            times = times if separated is None else jnp.where(separated[0], 0, times)
            skew = divide((times * family.variance_gradient(mean) * residuals).sum(1), times.sum(1))
            dispersion /= 1 + jnp.maximum(skew, -0.9)
        if family.pools_precision or not options.nuisance:
            size = count if family.pools_precision else weights.sum(1)
            nuisance = (jnp.where(n > 0, size, 1) / jnp.maximum(deviance, floor))[:, None]
        loss = nuisance[:, 0] * jnp.maximum(deviance, floor) / 2
    loglik = laplace.summed(family.reported_saturated, data, nuisance) - loss
    others = int(family.estimates_theta or family.has_dispersion) + added
    found = statistics_of(n, rank, edf, status, loglik, others, deviance, null, floor)
    rss, deviance, theta = (
        jnp.where(has_answer(status), each, jnp.nan)
        for each in ((weights * (y - mean) ** 2).sum(1), deviance, nuisance[:, 0])
    )
    found = found._replace(rss=rss, deviance=deviance, theta=theta if family.estimates_theta or family.theta else None)
    if not family.has_likelihood:
        found = found._replace(**dict.fromkeys(["loglik", "aic", "aicc", "bic"], jnp.full_like(rss, jnp.nan)))
    if family.has_dispersion:
        scale = jnp.where(known, error_scale(dispersion, status), jnp.nan)
        return found._replace(error_scale=scale, residual_df=None if family.side(y) is None else spare)
    return found if family.estimates_theta else found._replace(pearson=jnp.where(known, dispersion, jnp.nan))
