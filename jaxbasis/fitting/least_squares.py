"""Weighted least squares, under the model's penalties if it has any."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import opaque, times_rows
from jaxbasis.designs.design import Design
from jaxbasis.designs.model import Model
from jaxbasis.designs.penalised import with_penalty
from jaxbasis.fitting.estimate import Factorisation, Smoothing, penalty_of, total_penalty
from jaxbasis.fitting.sample import Sample
from jaxbasis.smoothing.corrected import added_df, moments_of
from jaxbasis.smoothing.dense import roots_of, rotation_at
from jaxbasis.smoothing.solve import Problem, best_smoothing, free_rank, is_in_range, lost_df, solve_at, standardised
from jaxbasis.solvers import solve
from jaxbasis.solvers.projection import Projector, Squares, squares_of
from jaxbasis.solvers.rounding import explicit_where_cancelled
from jaxbasis.solvers.solver import Solution, Solver


def solve_each(
    model: Model, design: Design, sample: Sample, solver: Solver, fallback: bool, keep_for_gradient: bool = False
) -> tuple[Solution, Factorisation, Array]:
    """For designs that have one response each. Also which datasets are invalid."""
    invalid = _invalid(model, design, sample)
    if not model.basis.is_penalised:
        solution = solve.solve(design, sample.weights, sample.y, solver, fallback, keep_for_gradient)
        return solution, Factorisation(model, solution.factor, solution.null_tolerance), invalid
    lam, by_reml = model.smoothing, model.smoothing is None and model.criterion == "reml"
    model, converged, settled = model._replace(smoothing=None), True, True
    problem = Problem(design, sample.weights, sample.y, sample.n, penalty_of(model, sample.y.dtype))
    if lam is None:
        problem = problem._replace(roots=roots_of(model))
        lam, converged, settled = best_smoothing(problem, model.penalised.sum(0) > 0, str(model.criterion), fallback)
        if problem.roots is not None:
            rotation = rotation_at(problem.roots, lam)
            model, problem = model.rotated(rotation), problem.rotated(rotation)
    solution, lost = solve_at(problem, jnp.where(lam >= 0, lam, 1), solver, fallback, keep_for_gradient)
    solution = solution._replace(converged=solution.converged & converged, settled=solution.settled & settled)
    smoothing = _smoothing(model, lam, lost)
    if by_reml:
        floor = sample.floor(solution.squares.total)
        smoothing = smoothing._replace(edf_added=added_by_reml(model, solution, lam, sample.n, floor))
    return solution, Factorisation(model, solution.factor, solution.null_tolerance, smoothing), invalid


def factorise(model: Model, design: Design, sample: Sample, solver: Solver) -> tuple[Projector, Factorisation, Array]:
    """For designs that have several responses, and their λ given. Also which are invalid."""
    invalid, lam, model = _invalid(model, design, sample), model.smoothing, model._replace(smoothing=None)
    penalty = None if lam is None else total_penalty(model, lam)
    design, weights, _ = with_penalty(design, sample.weights, sample.y, penalty)
    projector = solve.factorise(design, weights, solver)
    smoothing = None if lam is None or penalty is None else _smoothing(model, lam, lost_df(projector.factor, penalty))
    return projector, Factorisation(model, projector.factor, projector.null_tolerance, smoothing), invalid


def solve_responses(
    factorisation: Factorisation, design: Design, sample: Sample, projector: Projector
) -> tuple[Array, Squares]:
    """ω and the sums of squares, for the responses of one design."""
    problem = design, sample.weights, sample.y
    if factorisation.smoothing is None:
        return solve.solve_factored(*problem, projector)
    penalty = total_penalty(factorisation.model, factorisation.smoothing.values)
    coef, squares = solve.solve_factored(*with_penalty(*problem, penalty), projector)
    rss = squares.rss - (penalty * coef**2).sum(1)
    explicit = jax.checkpoint(lambda design, weights, y, coef: squares_of(design, weights, y, coef.T).rss)
    rss = explicit_where_cancelled(rss, squares.total, sample.y.shape[1], lambda: explicit(*problem, coef))
    return coef, squares._replace(rss=rss)


def _invalid(model: Model, design: Design, sample: Sample) -> Array:
    invalid = sample.invalid_for(design)
    if model.basis.is_penalised:
        invalid |= ~is_in_range(design.total_weight(sample.weights))
    return invalid if model.smoothing is None else invalid | ~(model.smoothing >= 0).all(1)


def _smoothing(model: Model, lam: Array, lost: Array) -> Smoothing:
    by_summand = times_rows(lost, opaque(jnp.asarray(model.membership(), lost.dtype))).T
    return Smoothing(lam, by_summand, jnp.zeros(1, bool), jnp.zeros(1, lost.dtype))


def added_by_reml(model: Model, solution: Solution, lam: Array, n: Array, floor: Array | None) -> Array:
    """The degrees of freedom of the choice of λ. Without a `floor` of the rss, the noise is known to be of size 1."""
    penalised, spare = model.penalised.sum(0) > 0, None
    penalty, roots = penalty_of(model, lam.dtype), roots_of(model)
    fit = standardised(solution, lam, penalty, penalised, roots)
    if floor is not None:
        spare = jnp.maximum(n - free_rank(solution, penalty).astype(n.dtype), 1).astype(lam.dtype)
        loss = jnp.maximum(solution.squares.rss + (fit.coef**2).sum(0), floor)
        fit = fit._replace(coef=fit.coef * (jnp.sqrt(spare) / jnp.sqrt(loss))[None])
    return added_df(moments_of(fit), model.penalised if roots is None else penalty > 0, model.blocks, spare)
