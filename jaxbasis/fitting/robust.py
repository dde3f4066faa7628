"""M-estimation with a MAD scale, as in statsmodels' `RLM`: IRLS from the least-squares fit."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.core.arrays import divide, root
from jaxbasis.core.pytree import spread
from jaxbasis.designs.design import Design
from jaxbasis.designs.model import Model
from jaxbasis.families.robust import Robust, mad_scale
from jaxbasis.fitting.criteria import CRITERIA, Statistics, error_scale
from jaxbasis.fitting.descent import descend_squares
from jaxbasis.fitting.estimate import Estimate, blank_unanswered, rank_and_status, total_penalty
from jaxbasis.fitting.least_squares import solve_each
from jaxbasis.fitting.sample import Sample
from jaxbasis.fitting.status import has_answer
from jaxbasis.solvers import irls
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.descent import Descent
from jaxbasis.solvers.irls import Observations, Working
from jaxbasis.solvers.rounding import rounding_squares
from jaxbasis.solvers.solver import Solver

# This iteration converges linearly, where Newton's doubles its digits, so its last step must be this much shorter.
_STRICTER = {"float64": 1e-3, "float32": 1e-2}
# A step of this many of those units is rounding.
_ROUNDING = {"float64": 1e5, "float32": 50}


def fit_robust(model: Model, design: Design, sample: Sample, solver: Solver, fallback: bool) -> tuple[Estimate, Array]:
    assert isinstance(model.family, Robust)
    weigh, name = model.family.weight, sample.y.dtype.name
    start, factorisation, invalid = solve_each(model, design, sample, Cholesky(), fallback)
    penalty = (
        None if factorisation.smoothing is None else total_penalty(factorisation.model, factorisation.smoothing.values)
    )
    y, weights, n, counts = spread((sample.y, sample.weights, sample.n, sample.counts), len(start.coef))
    # The least scale goes by a typical y, outliers aside.
    count, sizes = jnp.maximum(n, 1).astype(y.dtype), lax.stop_gradient(_precisions(weights, counts) * y)
    typical = mad_scale(sizes, sizes != 0)
    data = Observations(
        design, y, weights, None, penalty, jnp.sqrt(rounding_squares(typical**2))[:, None], counts=counts
    )

    def standardise(data: Observations, eta: Array) -> tuple[Array, Array]:
        residuals = _precisions(data.weights, data.counts) * (data.y - eta)
        scale = jnp.maximum(mad_scale(residuals, data.weights > 0, data.counts)[:, None], data.nuisance)
        return residuals / scale, scale[:, 0]

    def linearise(data: Observations, eta: Array) -> Working:
        z, scale = standardise(data, eta)
        unit = jnp.maximum(scale * _STRICTER[name], data.nuisance[:, 0] * _ROUNDING[name])
        weights = data.weights * weigh(z)
        return Working(weights * (data.y - eta), weights, divide(unit, root(data.weights.mean(1)))[:, None])

    fixed, kept, skip = lax.stop_gradient(data), start.factor.kept, invalid | (n <= 0)
    coef, converged = irls.iterate(linearise, fixed, lax.stop_gradient(start.coef), skip, fallback)
    # The last weights again: to see that they left no column undetermined, or for another solver to check.
    last = sample._replace(weights=linearise(fixed, fixed.eta(coef)).weights)
    problem = lax.stop_gradient((model, design, last))
    if isinstance(solver, Descent):
        check, checked, _ = descend_squares(solver, *problem, irls.as_root(linearise, data, coef, kept), converged)
        coef = check.coef
    else:
        check, checked, _ = solve_each(*problem, solver, fallback)
        coef = irls.as_root(linearise, data, check.coef, kept)
    converged &= check.converged & (checked.factor.kept.sum(1) >= kept.sum(1))

    z, scale = standardise(data, data.eta(coef))
    # Beside an outlier that is large enough, the squares of the other residuals are out of range.
    converged &= (typical == 0) | (scale**2 > 2 * rounding_squares(jnp.zeros_like(scale)))
    rank, edf, status = rank_and_status(factorisation, design.info.live, n, invalid, converged)
    # Huber's (1981) first covariance, with his correction for a small sample.
    psi, slope = jax.jvp(lambda z: z * weigh(z), (z,), ((weights > 0).astype(z.dtype),))
    times = sample.frequencies
    mean = (times * slope).sum(1) / count
    correction = 1 + edf / count * (divide((times * slope**2).sum(1) / count, mean**2) - 1)
    dispersion = divide(correction**2 * (times * psi**2).sum(1) * scale**2, (count - edf) * mean**2)
    rss = (times * (z * scale[:, None]) ** 2).sum(1)
    rss, scale = (jnp.where(has_answer(status), each, jnp.nan) for each in (rss, scale))
    none = dict.fromkeys(["r_squared", "loglik", "deviance", *CRITERIA], jnp.full_like(rss, jnp.nan))
    found = Statistics(n, rank, edf, status, rss, error_scale=error_scale(dispersion, status), sigma=scale, **none)
    settled = invalid | (start.settled & check.settled)
    return Estimate(factorisation, blank_unanswered(coef, found), found, check.progress), settled


def _precisions(weights: Array, counts: Array | None) -> Array:
    """The root of each observation's."""
    return root(weights) if counts is None else (weights > 0).astype(weights.dtype)
