"""Fitting one model to each dataset: bind it, build B, solve, assess."""

import jax.numpy as jnp
from jax import Array

from jaxbasis.bases.basis import digests_of
from jaxbasis.bases.model import Model
from jaxbasis.core.arrays import times_rows
from jaxbasis.core.pytree import Data, datasets
from jaxbasis.designs.choice import design_for
from jaxbasis.designs.design import Design
from jaxbasis.engine import units
from jaxbasis.engine.estimate import Estimate, Frame, Reported, Smoothing, assess, blank_unanswered, penalty_of
from jaxbasis.engine.sample import Sample, sample_of
from jaxbasis.engine.textbook import is_deficient, report
from jaxbasis.smoothing.solve import Problem, best_smoothing, solve_at
from jaxbasis.solvers.solve import solve
from jaxbasis.solvers.solver import Solution, Solver


def fit_each(model: Model, data: Data, solver: Solver, fallback: bool) -> tuple[Reported, Array]:
    """The fits, and which are settled. Without `fallback`, only those of full rank and good condition are."""
    data, unit = units.in_own_units(data)
    sample = sample_for(model, data, fallback)
    found, settled = estimate(
        model.bound(digests_of(model.basis, data.x, sample.focus)), sample, solver, fallback, keep=True
    )
    found = units.restore_estimate(found, unit)
    return report(found, full_rank=not fallback), settled if fallback else settled & ~is_deficient(found.frame)


def sample_for(model: Model, data: Data, fallback: bool) -> Sample:
    return sample_of(data, model.basis.arity, careful=fallback or model.basis.is_penalised)


def estimate(
    model: Model, sample: Sample, solver: Solver, fallback: bool, keep: bool = False
) -> tuple[Estimate, Array]:
    design = design_for(model._replace(smoothing=None), sample.x, datasets((model, sample)))
    solution, frame, invalid = solve_model(model, design, sample, solver, fallback, keep)
    statistics = assess(frame, design.info.live, sample, solution.squares, invalid, solution.converged)
    found = Estimate(frame, blank_unanswered(solution.coef, statistics), statistics, solution.progress)
    return found, solution.settled | invalid


def solve_model(
    model: Model, design: Design, sample: Sample, solver: Solver, fallback: bool, keep: bool = False
) -> tuple[Solution, Frame, Array]:
    """Least squares under the model's penalties, if it has any, and which datasets are invalid."""
    invalid = sample.invalid_for(design)
    if not model.basis.is_penalised:
        solution = solve(design, sample.weights, sample.y, solver, fallback, keep)
        return solution, Frame(model, solution.factor, solution.slack), invalid
    lam, model = model.smoothing, model._replace(smoothing=None)
    problem = Problem(design, sample.weights, sample.y, sample.n, penalty_of(model, sample.y.dtype))
    if lam is None:
        lam, converged, settled = best_smoothing(problem, model.penalised.sum(0) > 0, str(model.criterion), fallback)
    else:
        invalid, converged, settled = invalid | ~(lam >= 0).all(1), True, True
    solution, lost = solve_at(problem, jnp.where(lam >= 0, lam, 1), solver, fallback, keep)
    solution = solution._replace(converged=solution.converged & converged, settled=solution.settled & settled)
    smoothing = Smoothing(lam, times_rows(lost, jnp.asarray(model.membership(), lost.dtype)).T, jnp.zeros(1, bool))
    return solution, Frame(model, solution.factor, solution.slack, smoothing), invalid
