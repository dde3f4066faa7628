"""Fitting a family with a link: a start from least squares, a search for λ and the shape, then IRLS to the end."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide
from jaxbasis.core.pytree import choose_last, datasets, spread
from jaxbasis.designs.design import Design
from jaxbasis.designs.model import Model
from jaxbasis.designs.penalised import with_penalty
from jaxbasis.families.family import Family
from jaxbasis.families.names import LINKED
from jaxbasis.fitting.estimate import Estimate, blank_unanswered, penalty_of, rank_and_status
from jaxbasis.fitting.glm_statistics import glm_statistics
from jaxbasis.fitting.least_squares import added_by_reml, solve_each
from jaxbasis.fitting.sample import Sample
from jaxbasis.fitting.status import Status, is_usable
from jaxbasis.smoothing import laplace
from jaxbasis.smoothing.newton import Minimum
from jaxbasis.smoothing.solve import Problem
from jaxbasis.solvers import irls
from jaxbasis.solvers.cholesky import Cholesky, Unrefined
from jaxbasis.solvers.descent import Descent
from jaxbasis.solvers.irls import Observations
from jaxbasis.solvers.separation import Separation, find_separation, no_separation, silent_df
from jaxbasis.solvers.solver import Solver

# The range of log θ. At the top a negative binomial is Poisson for all purposes.
_THETA = -10.0, 18.0
# A dispersion's range about its first guess.
_DISPERSION = 25.0


def fit_glm(model: Model, design: Design, sample: Sample, solver: Solver, fallback: bool) -> tuple[Estimate, Array]:
    """Without `fallback`, a dataset that may be separated is left unsettled."""
    family, count, given = LINKED[model.family], datasets((model, sample)), model.smoothing
    admitted, dtype = family.admits(sample.y) & (sample.weights > 0), sample.y.dtype
    invalid = sample.invalid_for(design) | (~admitted & (sample.weights > 0)).any(1)
    invalid = invalid if given is None else invalid | ~(given >= 0).all(1)
    y, weights = spread((jnp.where(admitted, sample.y, 0.5), jnp.where(admitted, sample.weights, 0)), count)
    side, counts = family.side(lax.stop_gradient(y)), None if sample.counts is None else weights
    data = Observations(
        design, y, weights, sample.offset, None, jnp.ones((1, 1), dtype), side if fallback else None, counts
    )
    lam = jnp.zeros((1, len(model.penalised)), dtype) if given is None else jnp.where(given >= 0, given, 1)
    setting = laplace.Setting(data, penalty_of(model._replace(smoothing=None), dtype), lam)
    penalised = model.basis.is_penalised
    shaped = family.has_theta or (family.has_dispersion and penalised)
    options = laplace.Options(family, model.penalised.sum(0) > 0, penalised and given is None, shaped)
    mean = divide((weights * y).sum(1), weights.sum(1))
    skip, extreme = invalid | (sample.n == 0), _is_extreme(family, mean) & model.spans_constant
    setting, coef, kept, converged, separation, settled = _optimise(
        model, options, setting, sample, skip if fallback else skip | extreme, fallback
    )
    data, progress, level = setting.data, None, _null_level(family, setting.data, mean, model.spans_constant)
    eta = data.eta(lax.stop_gradient(coef) if isinstance(solver, Descent) else coef)
    if isinstance(solver, Descent):
        found, arrived, progress = _descend(solver, family, *lax.stop_gradient((data, eta, level)))
        coef, converged = irls.as_root(options.linearise, data, found, kept), converged & arrived
        eta = data.eta(coef)
    # Errors and edf come from the expected information, which is the observed one where y is its mean.
    information = weights * family.slopes(family.mean(eta), eta, data.shape)[1]
    information = information if data.side is None else jnp.where(separation.rows, separation.weight, information)
    final = sample._replace(y=jnp.zeros_like(y), weights=information)
    fixed = model._replace(smoothing=setting.smoothing if penalised else None)
    solution, factorisation, _ = solve_each(fixed, design, final, Unrefined(), fallback)
    factorisation = factorisation._replace(recession=None if side is None else separation.recession)
    if options.smoothing and family.has_likelihood and factorisation.smoothing is not None:
        scaled = solution._replace(coef=coef * jnp.sqrt(data.shape) if family.has_dispersion else coef)
        added = added_by_reml(factorisation.model, scaled, setting.smoothing, sample.n, None)
        factorisation = factorisation._replace(smoothing=factorisation.smoothing._replace(added=added))
    # A column that the weights have since emptied was on its way to infinity.
    converged &= solution.factor.kept.sum(1) >= kept.sum(1)
    rank, edf, status = rank_and_status(factorisation, design.info.live, sample.n, invalid, converged)
    status = jnp.where(is_usable(status) & separation.found, int(Status.SEPARATED), status)
    counts = sample.n, rank, edf, jnp.where(skip | converged, status, int(Status.NOT_CONVERGED))
    # In the limit, the rows that are separated have no deviance, and neither has a constant if all of y is extreme.
    null = _deviance(family, data, _flat_eta(data, level if model.intercept else jnp.zeros_like(level)))
    deviances = (
        _deviance(family, _without(setting, separation).data, eta),
        jnp.where(extreme & model.intercept, 0, null),
    )
    separated = None if data.side is None else (separation.rows, silent_df(data, separation, solution.factor))
    found = glm_statistics(options, data, eta, *deviances, factorisation.added_df, separated, *spread(counts, count))
    settled = skip | (settled & solution.settled & (converged | fallback))
    return Estimate(factorisation, blank_unanswered(coef, found), found, progress), settled


class _Optimum(NamedTuple):
    setting: laplace.Setting
    coef: Array
    kept: Array
    converged: Array
    separation: Separation
    settled: Array


def _optimise(
    model: Model, options: laplace.Options, setting: laplace.Setting, sample: Sample, skip: Array, fallback: bool
) -> _Optimum:
    fixed, family = lax.stop_gradient(setting), options.family
    data, lam, starts, bounds = fixed.data, fixed.smoothing, [], []
    guess = family.guess(data.y, data.weights)
    eta = family.link(guess)
    weights = data.weights * family.slopes(guess, eta, 4 * data.shape)[1]
    working = sample._replace(y=eta if data.offset is None else eta - data.offset, weights=weights)
    if options.smoothing:
        problem = Problem(data.design, weights, working.y, sample.n, fixed.penalty)
        rho, balance = laplace.suggest(problem, options, fallback, unit_noise=False)
        lam, starts, bounds = jnp.exp(rho).T, [rho], [jnp.stack(balance.bounds)]
    first = lax.stop_gradient(model)._replace(smoothing=lam if model.basis.is_penalised else None)
    solution = solve_each(first, data.design, lax.stop_gradient(working), Unrefined(), fallback)[0]
    coef, kept, settled = jnp.nan_to_num(solution.coef), solution.factor.kept, solution.settled
    if options.shape:
        shape = jnp.log(family.first_nuisance(data.y, data.weights, family.mean(data.eta(coef))))
        starts.append(shape := jnp.where(jnp.isfinite(shape), shape, 0)[None])
        ends = [end + 0 * shape for end in _THETA] if family.has_theta else [shape - _DISPERSION, shape + _DISPERSION]
        bounds.append(jnp.stack(ends))
    if not starts:
        coef, converged, separation = _to_limit(options, fixed.at(options, lam).data, coef, skip, fallback)
        setting = setting.at(options, lam)
        return _Optimum(
            setting, irls.as_root(options.linearise, setting.data, coef, kept), kept, converged, separation, settled
        )
    low, high = jnp.concatenate(bounds, axis=1)
    found, separation = _search(options, fixed, jnp.concatenate(starts), (low, high), coef, skip, fallback)
    # With no noise to vanish, only separation asks for no penalty at all.
    penalised = (found.rho > low)[: len(low) - options.shape].all(0)
    converged = found.done & (penalised | separation.found | family.has_dispersion)
    inside, coef = (found.rho > low) & (found.rho < high) & converged[None], found.notes.T
    rho = laplace.as_optimum(options, _without(setting, separation), found.rho, inside, coef, kept)
    setting = setting.at(options, rho)
    return _Optimum(
        setting, irls.as_root(options.linearise, setting.data, coef, kept), kept, converged, separation, settled
    )


def _to_limit(
    options: laplace.Options, data: Observations, coef: Array, skip: Array, fallback: bool
) -> tuple[Array, Array, Separation]:
    coef, arrived = options.iterate(data, coef, skip, fallback)
    if data.side is None:
        return coef, arrived, no_separation(data)
    return coef, arrived, find_separation(data, options.linearise(data, data.eta(coef)))


def _search(
    options: laplace.Options,
    setting: laplace.Setting,
    start: Array,
    bounds: Any,
    coef: Array,
    skip: Array,
    fallback: bool,
) -> tuple[Minimum, Separation]:
    """The best λ and shape, with the coefficients there as its notes."""

    def fit(best: Minimum) -> tuple[Minimum, Separation]:
        data, idle = setting.at(options, best.rho).data, skip if fallback else skip | ~best.done
        coef, arrived, separation = _to_limit(options, data, best.notes.T, idle, fallback)
        return best._replace(done=best.done & arrived, notes=coef.T), separation

    def seek(first: Minimum, separation: Separation) -> Minimum:
        # Rows that are separated are so at any λ or θ, and say nothing of them. If all are, the stiffest curve serves.
        rest = _without(setting, separation)
        empty = ~(rest.data.weights > 0).any(1)
        found = laplace.search(options, rest, start, bounds, first.notes.T, skip | empty, fallback)
        rho, done = jnp.where(empty[None], bounds[1], found.rho), empty | (found.done & jnp.isfinite(found.value))
        return Minimum(rho, found.value, done, choose_last(separation.found, first.notes, found.notes))

    def round_of(index: Array, state: tuple[Minimum, Separation]) -> tuple[Minimum, Separation]:
        best, separation = fit(state[0])
        return lax.cond(index == 0, seek, lambda best, _: best, best, separation), separation

    state = Minimum(start, start[0], skip, coef.T), no_separation(setting.data)
    # A loop compiles the fits before and after the search once.
    return fit(seek(*state)) if setting.data.side is None else loops.fori_loop(0, 2, round_of, state)


def _without(setting: laplace.Setting, separation: Separation) -> laplace.Setting:
    if (data := setting.data).side is None:
        return setting
    weights = jnp.where(separation.rows, 0, data.weights)
    return setting._replace(data=data._replace(weights=weights, counts=None if data.counts is None else weights))


def _is_extreme(family: Family, mean: Array) -> Array:
    """Whether no finite η has this mean."""
    return mean <= 0 if (side := family.side(mean)) is None else side != 0


def _deviance(family: Family, data: Observations, eta: Array) -> Array:
    return 2 * (data.weights * family.half_deviance(data.y, eta, data.shape)).sum(1)


def _null_level(family: Family, data: Observations, mean: Array, wanted: bool) -> Array:
    """The constant that fits best alone."""
    if not wanted:
        return jnp.zeros_like(mean)
    level = family.link(jnp.where(_is_extreme(family, mean), 0.5, mean))
    if (offset := data.offset) is None:
        return level

    def newton_step(data: Observations, level: Array) -> Array:
        score, weights = family.slopes(data.y, _flat_eta(data, level), data.shape)
        return jnp.clip(divide((data.weights * score).sum(1), (data.weights * weights).sum(1)), -1, 1)

    def step(state: Any) -> Any:
        change = newton_step(fixed, state[0])
        return state[0] + change, change, state[2] + 1

    fixed, top = lax.stop_gradient((data, jnp.where(data.weights > 0, offset, -1e30).max(1, keepdims=True)))
    exposure = divide((data.weights * jnp.exp(jnp.minimum(offset - top, 0))).sum(1), data.weights.sum(1))
    start = lax.stop_gradient(level - jnp.where(exposure > 0, top[:, 0] + jnp.log(exposure), 0))
    usable = ~_is_extreme(family, mean)
    level = loops.while_loop(
        lambda s: (usable & (abs(s[1]) > 1e-3)).any() & (s[2] < 50), step, (start, 1 + 0 * start, 0)
    )[0]
    return level + newton_step(data, level)


def _flat_eta(data: Observations, level: Array) -> Array:
    return level[:, None] if data.offset is None else jnp.where(data.weights > 0, level[:, None] + data.offset, 0)


def _descend(solver: Descent, family: Family, data: Observations, eta: Array, level: Array) -> Any:
    """Descent on the penalised deviance, from the constant alone. The optimum's information says only when to stop."""
    n, start = eta.shape[1], _flat_eta(data, level) + 0 * eta

    def problem_at(eta: Array) -> tuple[Design, Array, Array]:
        problem = data.design, data.weights * family.slopes(family.mean(eta), eta, data.shape)[1], 0 * eta
        return with_penalty(*problem, data.penalty)

    def deviance(fitted: Array, start: Array, y: Array, weights: Array, shape: Array, penalty: Any) -> Array:
        loss = 2 * (weights * family.half_deviance(y, start + jnp.where(weights > 0, fitted[:n], 0), shape)).sum()
        return loss if penalty is None else loss + (penalty * fitted[n:] ** 2).sum()

    factor, (design, weights, _) = Cholesky().minimise(*problem_at(eta), True).factor, problem_at(start)
    arguments = start, data.y, data.weights, data.shape, data.penalty
    return solver.descend(design, weights, factor, level, deviance, arguments, longest=1.5)
