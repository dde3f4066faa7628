"""Fitting a generalised linear model: find its optimum, factor the information there, assess."""

import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.core.arrays import root
from jaxbasis.core.pytree import datasets, spread
from jaxbasis.designs.design import Design
from jaxbasis.designs.model import Model
from jaxbasis.designs.penalised import with_penalty
from jaxbasis.families.exponential import ExponentialFamily
from jaxbasis.fitting.descent import as_coef, descend, objective_of
from jaxbasis.fitting.estimate import Estimate, blank_unanswered, penalty_of, rank_and_status
from jaxbasis.fitting.glm_optimum import optimise, without_separated
from jaxbasis.fitting.glm_statistics import glm_statistics
from jaxbasis.fitting.least_squares import added_by_reml, solve_each
from jaxbasis.fitting.null_model import null_level, weighted_mean
from jaxbasis.fitting.sample import Sample
from jaxbasis.fitting.status import Status, is_usable
from jaxbasis.smoothing import laplace
from jaxbasis.smoothing.dense import roots_of
from jaxbasis.solvers.cholesky import Cholesky, Unrefined
from jaxbasis.solvers.descent import Descent
from jaxbasis.solvers.irls import Observations
from jaxbasis.solvers.objective import Objective
from jaxbasis.solvers.separation import silent_df
from jaxbasis.solvers.solver import Solver
from jaxbasis.solvers.stepping import Geometry


def fit_glm(model: Model, design: Design, sample: Sample, solver: Solver, fallback: bool) -> tuple[Estimate, Array]:
    """Without `fallback`, a dataset that may be separated is left unsettled."""
    family = model.family
    assert isinstance(family, ExponentialFamily)
    count, given = datasets((model, sample)), model.smoothing
    admitted, dtype = family.admits(sample.y) & (sample.weights > 0), sample.y.dtype
    invalid = sample.invalid_for(design) | (~admitted & (sample.weights > 0)).any(1)
    invalid = invalid if given is None else invalid | ~(given >= 0).all(1)
    y, weights = spread((jnp.where(admitted, sample.y, 0.5), jnp.where(admitted, sample.weights, 0)), count)
    side, counts = family.side(lax.stop_gradient(y)), None if sample.counts is None else weights
    nuisance = jnp.full((1, 1), family.theta or 1, dtype)
    unused = None if family.has_default_link else family.link_function(jnp.full((1, 1), 0.5, dtype))
    data = Observations(design, y, weights, sample.offset, None, nuisance, side if fallback else None, counts, unused)
    lam = jnp.zeros((1, len(model.penalised)), dtype) if given is None else jnp.where(given >= 0, given, 1)
    setting = laplace.Setting(data, penalty_of(model._replace(smoothing=None), dtype), lam)
    setting = setting._replace(roots=roots_of(model)) if given is None else setting
    penalised = model.basis.is_penalised
    estimated = family.estimates_theta or (family.has_dispersion and penalised)
    options = laplace.Options(family, model.penalised.sum(0) > 0, penalised and given is None, estimated)
    skip, extreme = invalid | (sample.n == 0), family.is_extreme(weighted_mean(data)) & model.spans_constant
    setting, coef, kept, converged, separation, settled = optimise(
        model, options, setting, sample, skip if fallback else skip | extreme, fallback
    )
    if setting.rotation is not None:
        model, design = model.rotated(setting.rotation), setting.data.design
    data, progress, level = setting.data, None, null_level(family, setting.data, model.spans_constant)
    if isinstance(solver, Descent):
        objective, geometry = _problem(model, family, data, data.eta(coef), lax.stop_gradient(level))
        coef, converged, progress = descend(solver, model, design, sample, objective, geometry, coef, converged, skip)
        # The limit of a separated fit is not that under a constraint.
        converged = converged if progress.held is None else converged & ~separation.found
    eta = data.eta(coef)
    # Errors and edf come from the expected information.
    information = weights * family.information(eta, data.nuisance)
    information = information if data.side is None else jnp.where(separation.rows, separation.weight, information)
    final = sample._replace(y=jnp.zeros_like(y), weights=information)
    fixed = model._replace(smoothing=setting.smoothing if penalised else None)
    solution, factorisation, _ = solve_each(fixed, design, final, Unrefined(), fallback)
    factorisation = factorisation._replace(recession=None if side is None else separation.recession)
    if options.smoothing and family.has_likelihood and factorisation.smoothing is not None:
        scaled = solution._replace(coef=coef * jnp.sqrt(data.nuisance) if family.has_dispersion else coef)
        added = added_by_reml(factorisation.model, scaled, setting.smoothing, sample.n, None)
        factorisation = factorisation._replace(smoothing=factorisation.smoothing._replace(edf_added=added))
    # A column that the weights have since emptied was on its way to infinity.
    converged &= solution.factor.kept.sum(1) >= kept.sum(1)
    rank, edf, status = rank_and_status(factorisation, design.info.live, sample.n, invalid, converged)
    status = jnp.where(is_usable(status) & separation.found, int(Status.SEPARATED), status)
    counts = sample.n, rank, edf, jnp.where(skip | converged, status, int(Status.NOT_CONVERGED))
    # In the limit, the rows that are separated have no deviance, and neither has a constant if all of y is extreme.
    null = _deviance(family, data, data.with_offset((level if model.intercept else 0 * level)[:, None]))
    deviances = (
        _deviance(family, without_separated(setting, separation).data, eta),
        jnp.where(extreme & model.intercept, 0, null),
    )
    separated = None if data.side is None else (separation.rows, silent_df(data, separation, solution.factor))
    found = glm_statistics(options, data, eta, deviances, spread(counts, count), factorisation.added_df, separated)
    settled = skip | (settled & solution.settled & (converged | fallback))
    return Estimate(factorisation, blank_unanswered(coef, found), found, progress), settled


def _deviance(family: ExponentialFamily, data: Observations, eta: Array) -> Array:
    return 2 * (data.weights * family.half_deviance(data.y, eta, data.nuisance)).sum(1)


def _problem(
    model: Model, family: ExponentialFamily, data: Observations, eta: Array, level: Array
) -> tuple[Objective, Geometry]:
    """For `Descent`: the penalised deviance, from the constant alone. The optimum's information says when to stop."""

    def deviance(y: Array, eta: Array, nuisance: Array) -> Array:
        return 2 * family.half_deviance(y, eta, nuisance)

    objective, (data, eta) = objective_of(deviance, data, level), lax.stop_gradient((data, eta))
    start = data.with_offset(level[:, None])
    information, weights = (data.weights * family.information(each, data.nuisance) for each in (eta, start))
    factor = Cholesky().minimise(*with_penalty(data.design, information, 0 * eta, data.penalty), True).factor
    # With another link than the default, a step must stay short of the end of the range.
    unit = jnp.where(data.weights > 0, jnp.minimum(family.step_unit(eta), family.step_unit(start)), 1e30).min(1)
    longest = unit.astype(eta.dtype) * (1.5 if family.has_default_link else 0.5)
    size = root(_deviance(family, data, start))
    return objective, Geometry(factor, information, weights, as_coef(model, level), size, longest)
