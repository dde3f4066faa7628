"""One weighted least-squares problem, under the model's penalties if it has any."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbasis.core.arrays import opaque, times_rows
from jaxbasis.designs.design import Design
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import Factorisation, Smoothing, penalty_of
from jaxbasis.fitting.sample import Sample
from jaxbasis.smoothing.corrected import added_df, moments_of
from jaxbasis.smoothing.solve import Problem, best_smoothing, leaves_room, solve_at, standardised
from jaxbasis.solvers.solve import solve
from jaxbasis.solvers.solver import Solution, Solver


def least_squares(
    model: Model, design: Design, sample: Sample, solver: Solver, fallback: bool, keep: bool = False
) -> tuple[Solution, Factorisation, Array]:
    """Also which datasets are invalid."""
    invalid = sample.invalid_for(design)
    if not model.basis.is_penalised:
        solution = solve(design, sample.weights, sample.y, solver, fallback, keep)
        return solution, Factorisation(model, solution.factor, solution.null_tolerance), invalid
    invalid |= ~leaves_room(design.total_weight(sample.weights))
    lam, by_reml = model.smoothing, model.smoothing is None and model.criterion == "reml"
    model = model._replace(smoothing=None)
    problem = Problem(design, sample.weights, sample.y, sample.n, penalty_of(model, sample.y.dtype))
    if lam is None:
        lam, converged, settled = best_smoothing(problem, model.penalised.sum(0) > 0, str(model.criterion), fallback)
    else:
        invalid, converged, settled = invalid | ~(lam >= 0).all(1), True, True
    solution, lost = solve_at(problem, jnp.where(lam >= 0, lam, 1), solver, fallback, keep)
    solution = solution._replace(converged=solution.converged & converged, settled=solution.settled & settled)
    lost = times_rows(lost, opaque(jnp.asarray(model.membership(), lost.dtype))).T
    added = jnp.zeros(1, lost.dtype)
    if by_reml:
        added = added_by_reml(model, solution, lam, sample.n, sample.floor(solution.squares.total))
    return (
        solution,
        Factorisation(model, solution.factor, solution.null_tolerance, Smoothing(lam, lost, jnp.zeros(1, bool), added)),
        invalid,
    )


def added_by_reml(model: Model, solution: Solution, lam: Array, n: Array, floor: Array | None) -> Array:
    """The degrees of freedom of the choice of λ. Without a `floor` of the rss, the noise is known to be of size 1."""
    penalised, spare = model.penalised.sum(0) > 0, None
    fit = standardised(solution, lam, penalty_of(model, lam.dtype), penalised)
    if floor is not None:
        free = (solution.factor[:, np.flatnonzero(~penalised), 0] > 0).sum(1)
        spare = jnp.maximum(n - free, 1).astype(lam.dtype)
        loss = jnp.maximum(solution.squares.rss + (fit.coef**2).sum(0), floor)
        fit = fit._replace(coef=fit.coef * (jnp.sqrt(spare) / jnp.sqrt(loss))[None])
    return added_df(moments_of(fit), model.penalised, model.blocks, spare)
