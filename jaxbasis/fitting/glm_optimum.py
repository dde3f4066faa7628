"""The coefficients of a GLM, with its λ and its θ or precision: a start from least squares, a search, then IRLS."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.core import loops
from jaxbasis.core.pytree import choose, choose_last
from jaxbasis.designs.model import Model
from jaxbasis.fitting.least_squares import solve_each
from jaxbasis.fitting.null_model import null_level
from jaxbasis.fitting.sample import Sample
from jaxbasis.smoothing import laplace
from jaxbasis.smoothing.newton import Minimum
from jaxbasis.smoothing.solve import Problem
from jaxbasis.solvers import irls
from jaxbasis.solvers.cholesky import Unrefined
from jaxbasis.solvers.irls import Observations
from jaxbasis.solvers.separation import Separation, find_separation, no_separation

# The range of log θ. At the top a negative binomial is Poisson for all purposes.
_THETA = -10.0, 18.0
# A dispersion's range about its first guess.
_DISPERSION = 25.0


class Optimum(NamedTuple):
    setting: laplace.Setting
    coef: Array
    kept: Array
    converged: Array
    separation: Separation
    settled: Array


def optimise(
    model: Model, options: laplace.Options, setting: laplace.Setting, sample: Sample, skip: Array, fallback: bool
) -> Optimum:
    fixed, family = lax.stop_gradient(setting), options.family
    data, lam, starts, bounds = fixed.data, fixed.smoothing, [], []
    guess = family.guess(data.y, data.weights)
    eta = family.link_function(guess)
    weights = data.weights * family.information(eta, 4 * data.nuisance if family.estimates_theta else data.nuisance)
    working = sample._replace(y=eta if data.offset is None else eta - data.offset, weights=weights)
    if options.smoothing:
        problem = Problem(data.design, weights, working.y, sample.n, fixed.penalty, fixed.roots)
        rho, balance = laplace.starting_point(problem, options, fallback, unit_noise=False)
        lam, starts, bounds = jnp.exp(rho).T, [rho], [jnp.stack(balance.bounds)]
    first = lax.stop_gradient(model)._replace(smoothing=lam if model.basis.is_penalised else None)
    solution = solve_each(first, data.design, lax.stop_gradient(working), Unrefined(), fallback)[0]
    coef, kept, settled = jnp.nan_to_num(solution.coef), solution.factor.kept, solution.settled
    if not family.has_default_link:
        # That start may leave the range of the link, which the constant does not.
        flat = null_level(family, data, model.spans_constant)[:, None] * model.constant.astype(coef.dtype)[None]
        coef = choose(jnp.isfinite(options.loss(data, data.eta(coef))), coef, flat)
        fixed = fixed._replace(data=data._replace(dropped=~kept))
    if options.nuisance:
        nuisance = jnp.log(family.first_nuisance(data.y, data.weights, family.link_function.mean(data.eta(coef))))
        starts.append(nuisance := jnp.where(jnp.isfinite(nuisance), nuisance, 0)[None])
        ends = (
            [end + 0 * nuisance for end in _THETA]
            if family.estimates_theta
            else [nuisance - _DISPERSION, nuisance + _DISPERSION]
        )
        bounds.append(jnp.stack(ends))
    if starts:
        low, high = jnp.concatenate(bounds, axis=1)
        found, separation = _search(options, fixed, jnp.concatenate(starts), (low, high), coef, skip, fallback)
        # With no noise to vanish, only separation asks for no penalty at all.
        above = (found.rho > low)[: len(low) - options.nuisance]
        # Where penalties overlap, some may leave the work to the others.
        penalised = above.all(0) if setting.roots is None else above.any(0)
        converged = found.done & (penalised | separation.found | family.has_dispersion)
        inside, coef = (found.rho > low) & (found.rho < high) & converged[None], found.carry.T
        rho = laplace.as_optimum(options, without_separated(setting, separation), found.rho, inside, coef, kept)
    else:
        rho = lam.T
        coef, converged, separation = _to_limit(options, fixed.at(options, rho).data, coef, skip, fallback)
    if not family.has_default_link:
        # The information goes as a power of y, and may be out of range where y is not.
        converged &= jnp.isfinite(total := weights.sum(1)) & (total > float(jnp.finfo(total.dtype).tiny) ** 0.8)
    setting = setting.at(options, rho)
    coef = irls.as_root(options.linearise, setting.data, setting.own(coef), kept)
    if setting.rotation is not None:
        separation = separation._replace(recession=setting.own(separation.recession))
    return Optimum(setting, coef, kept, converged, separation, settled)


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
    """The best λ and nuisance parameter, with the coefficients there as its carry."""

    def fit(best: Minimum) -> tuple[Minimum, Separation]:
        there, idle = setting.at(options, best.rho), skip if fallback else skip | ~best.done
        coef, arrived, separation = _to_limit(options, there.data, there.own(best.carry.T), idle, fallback)
        separation = separation._replace(recession=there.common(separation.recession))
        return best._replace(done=best.done & arrived, carry=there.common(coef).T), separation

    def search(first: Minimum, separation: Separation) -> Minimum:
        # Rows that are separated are so at any λ or θ, and say nothing of them. If all are, the stiffest curve serves.
        rest = without_separated(setting, separation)
        empty = ~(rest.data.weights > 0).any(1)
        found = laplace.search(options, rest, start, bounds, first.carry.T, skip | empty, fallback)
        rho, done = jnp.where(empty[None], bounds[1], found.rho), empty | (found.done & jnp.isfinite(found.value))
        return Minimum(rho, found.value, done, choose_last(separation.found, first.carry, found.carry))

    def round_of(index: Array, state: tuple[Minimum, Separation]) -> tuple[Minimum, Separation]:
        best, separation = fit(state[0])
        return lax.cond(index == 0, search, lambda best, _: best, best, separation), separation

    state = Minimum(start, start[0], skip, coef.T), no_separation(setting.data)
    # A loop compiles the fits before and after the search once.
    return fit(search(*state)) if setting.data.side is None else loops.fori_loop(0, 2, round_of, state)


def without_separated(setting: laplace.Setting, separation: Separation) -> laplace.Setting:
    if (data := setting.data).side is None:
        return setting
    weights = jnp.where(separation.rows, 0, data.weights)
    return setting._replace(data=data._replace(weights=weights, counts=None if data.counts is None else weights))
