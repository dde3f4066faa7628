"""Fitting a `Loss`: Newton's method from the best of a few starts, and for `Descent` that too."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.core.arrays import divide
from jaxbasis.core.pytree import datasets, per_dataset, spread
from jaxbasis.core.tracing import as_written
from jaxbasis.designs.design import Design
from jaxbasis.designs.model import Model
from jaxbasis.designs.penalised import with_penalty
from jaxbasis.families.loss import Loss
from jaxbasis.fitting.criteria import CRITERIA, Statistics
from jaxbasis.fitting.descent import as_coef, descend, objective_of
from jaxbasis.fitting.estimate import Estimate, blank_unanswered, rank_and_status, total_penalty
from jaxbasis.fitting.least_squares import solve_each
from jaxbasis.fitting.sample import Sample
from jaxbasis.fitting.status import has_answer
from jaxbasis.solvers import convex, implicit, smoothed
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.descent import Descent
from jaxbasis.solvers.elimination import solve_equilibrated
from jaxbasis.solvers.irls import Observations
from jaxbasis.solvers.objective import Objective
from jaxbasis.solvers.solver import Solver
from jaxbasis.solvers.stepping import Geometry


def fit_loss(model: Model, design: Design, sample: Sample, solver: Solver, fallback: bool) -> tuple[Estimate, Array]:
    family, count = model.family, datasets((model, sample))
    assert isinstance(family, Loss)
    y, weights = spread((sample.y, sample.weights), count)
    offset = jnp.zeros_like(y) if sample.offset is None else spread(sample.offset, count)
    # Least squares says which columns are dropped.
    squares, factorisation, invalid = solve_each(model, design, sample._replace(y=y - offset), Cholesky(), fallback)
    smoothing, zero = factorisation.smoothing, jnp.zeros(count, y.dtype)
    penalty = None if smoothing is None else total_penalty(factorisation.model, smoothing.values)
    data = Observations(design, y, weights, offset, penalty, jnp.ones((1, 1), y.dtype))

    def loss(y: Array, eta: Array, _nuisance: Array) -> Array:
        return family.each(y, eta)

    fixed, factor, line = lax.stop_gradient((objective_of(loss, data, zero), squares.factor, squares.coef))
    levels = per_dataset(_levels, fixed) * float(model.spans_constant)
    starts = jnp.stack([*(as_coef(model, level) for level in levels.T), jnp.nan_to_num(line)], 1)
    losses = per_dataset(jax.vmap(Objective.__call__, (None, 0)), fixed, starts)
    losses = jnp.where(jnp.isfinite(losses), losses, jnp.inf)
    invalid |= jnp.isinf(losses).all(1)
    skip, each = invalid | (sample.n == 0), jnp.arange(count)
    start = starts[each, losses.argmin(1)]
    optimum = per_dataset(convex.minimise, fixed, start, jnp.moveaxis(factor.inverse(), -1, 0), skip)

    # A loss that is not finite must not reach the derivatives of what datasets share.
    last = optimum.unit * smoothed.NARROWEST[y.dtype.name]
    sound = jnp.isfinite(per_dataset(_gradient, fixed, optimum.coef, last)).all(1) & ~skip
    data = data._replace(weights=jnp.where(sound[:, None], weights, 0))
    objective = objective_of(loss, data, zero)

    def equations(coef: Array, objective: Objective, h: Array) -> Array:
        return per_dataset(_gradient, objective, coef.T, h).T

    kept = spread(factor.kept, count).T
    coef = implicit.as_root(equations, optimum.coef.T, kept, objective, last, solve=solve_equilibrated).T
    converged, progress = optimum.converged, None
    coef = implicit.undefined_where(~(converged & optimum.unique), coef)
    if isinstance(solver, Descent):
        level = levels[each, losses[:, :-1].argmin(1)]
        geometry = _geometry(*lax.stop_gradient((data, objective)), optimum, start, as_coef(model, level))
        own = objective_of(loss, data, level)
        coef, converged, progress = descend(solver, model, design, sample, own, geometry, coef, converged, ~sound)

    total = per_dataset(Objective.__call__, objective._replace(penalty=jnp.zeros_like(fixed.penalty)), coef)
    total = jnp.where(sound, total, jnp.nan)
    rank, edf, status = rank_and_status(factorisation, design.info.live, sample.n, invalid, converged)
    blank = jnp.full_like(total, jnp.nan)
    if smoothing is not None:
        # Those of least squares are not this loss's.
        edf, lost = blank, jnp.full_like(smoothing.edf_lost, jnp.nan)
        factorisation = factorisation._replace(smoothing=smoothing._replace(edf_lost=lost))
    unknown: dict[str, Any] = dict.fromkeys(["rss", "r_squared", "loglik", "error_scale", *CRITERIA], blank)
    counts = spread((sample.n, rank, edf, status), count)
    found = Statistics(*counts, deviance=jnp.where(has_answer(status), total, jnp.nan), **unknown)
    return Estimate(factorisation, blank_unanswered(coef, found), found, progress), invalid | squares.settled


@as_written
def _levels(objective: Objective) -> Array:
    """Constants to start from, of which one should suit any loss: for η near 0, near the mean of y, and its median."""
    weights, left = objective.weights, objective.y - objective.offset
    means = [divide((weights * each).sum(), weights.sum()) for each in (-objective.offset, left)]
    median = jnp.sort(jnp.where(weights > 0, left, jnp.inf))[(weights > 0).sum() // 2]
    return jnp.stack([*means, jnp.where(jnp.isfinite(median), median, 0)])


def _gradient(objective: Objective, coef: Array, h: Array) -> Array:
    return smoothed.gradient_of(objective, coef, smoothed.window(objective, objective.eta(coef), h).slope)


def _geometry(
    data: Observations, objective: Objective, optimum: convex.Optimum, start: Array, origin: Array
) -> Geometry:
    def information(objective: Objective, optimum: convex.Optimum, start: Array) -> Array:
        """Half the curvature, with kinks spread so wide that many rows have some. No row is without."""
        seen = smoothed.window(objective, objective.eta(optimum.coef), optimum.unit / 2)
        least = convex.usual_curvature(objective, start, optimum.unit) / 1000
        return objective.weights * (jnp.nan_to_num(seen.curvature, posinf=0) + least) / 2

    weights = per_dataset(information, objective, optimum, start)
    factor = Cholesky().minimise(*with_penalty(data.design, weights, 0 * weights, data.penalty), True).factor
    size, relative = optimum.unit * jnp.sqrt(weights.sum(1)), optimum._replace(coef=optimum.coef - origin)
    return Geometry(factor, weights, weights, origin, size, optimum=relative)
