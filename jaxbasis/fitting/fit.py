"""The general path: bind the basis, build B, solve, assess.

x, the weights, the basis's arrays and a given λ make a design, and y makes a response. `factor_designs` does all that
needs no y, and `fit_responses` the rest. A response with gaps, or with weights that IRLS moves, is a design of its own,
as one on its own x is. `fit_each` takes the same steps for those, in one pass over the data.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import matmul
from jaxbasis.core.pytree import Data, datasets
from jaxbasis.designs.choice import dense_design, design_for
from jaxbasis.designs.design import Design
from jaxbasis.designs.model import Model
from jaxbasis.fitting import least_squares
from jaxbasis.fitting.estimate import Estimate, Factorisation, Reported, assess, blank_unanswered, column_means
from jaxbasis.fitting.glm import fit_glm
from jaxbasis.fitting.robust import fit_robust
from jaxbasis.fitting.sample import Sample, sample_of
from jaxbasis.fitting.textbook import convert, is_deficient, report
from jaxbasis.fitting.units import Units, in_own_units, is_moderate
from jaxbasis.solvers.projection import Projector
from jaxbasis.solvers.solver import Solver


def fit_each(model: Model, data: Data, solver: Solver, fallback: bool) -> tuple[Reported, Array]:
    """The fits, and which are settled. Without `fallback`, only those of full rank and good condition are."""
    sample, units = sample_for(model, data, fallback)
    model = model.bound_to(data.x, sample.focus)
    found, settled = estimate(model, sample, solver, fallback, keep=True)
    settled = settled if fallback else settled & ~is_deficient(found.factorisation)
    return units.reported(report(found, full_rank=not fallback)), settled


def sample_for(model: Model, data: Data, fallback: bool) -> tuple[Sample, Units]:
    finite = fallback or model.basis.is_penalised or not model.family.is_least_squares
    return in_own_units(sample_of(data, model.basis.arity, finite), model, always=finite)


def estimate(
    model: Model, sample: Sample, solver: Solver, fallback: bool, keep: bool = False
) -> tuple[Estimate, Array]:
    design = design_for(model, sample.x, datasets((model, sample)))
    if model.family.is_least_squares:
        solution, factorisation, invalid = least_squares.solve_each(model, design, sample, solver, fallback, keep)
        statistics = assess(factorisation, design.info.live, sample, solution.squares, invalid, solution.converged)
        found = Estimate(factorisation, blank_unanswered(solution.coef, statistics), statistics, solution.progress)
        total = solution.squares.total
        settled = invalid | (solution.settled & (sample.finite or jnp.isnan(total) | is_moderate(total, sample.y)))
    else:
        found, settled = (fit_glm if model.family.is_glm else fit_robust)(model, design, sample, solver, fallback)
    means = column_means(model, design, sample)
    return found._replace(factorisation=found.factorisation._replace(means=means)), settled


class Factored(NamedTuple):
    """All that the responses of each design have in common."""

    sample: Sample
    design: Design
    factorisation: Factorisation
    projector: Projector
    to_textbook: Float[Array, "designs p p"]
    dropped: Bool[Array, "designs p"]
    settled: Bool[Array, " designs"]


def factor_designs(model: Model, data: Data, solver: Solver) -> Factored:
    """A solver that has a fallback settles only the designs of full rank and good condition."""
    sample = sample_of(data, model.basis.arity)
    model = model.bound_to(data.x, sample.focus)
    count, full_rank = datasets((model, sample)), solver.has_fallback
    design = design_for(model, sample.x, count) if full_rank else dense_design(model, sample.x)
    projector, factorisation, invalid = least_squares.factorise(model, design, sample, solver)
    factorisation = factorisation._replace(means=column_means(model, design, sample))
    to_textbook, dropped = convert(factorisation, jnp.eye(model.size, dtype=sample.y.dtype)[None], full_rank)
    settled = invalid | (projector.settled & ~(is_deficient(factorisation) & full_rank))
    return Factored(
        sample._replace(x=(), invalid=invalid), design, factorisation, projector, to_textbook, dropped, settled
    )


def fit_responses(parameters: tuple[Factored, Any], data: Data) -> tuple[Reported, Array]:
    """The fits of one design's responses, and which are settled."""
    factored = parameters[0]
    design, factorisation = factored.design, factored.factorisation
    sample, units = in_own_units(factored.sample._replace(y=data.y), factorisation.model, always=False)
    coef, squares = least_squares.solve_responses(factorisation, design, sample, factored.projector)
    statistics = assess(factorisation, design.info.live, sample, squares, sample.invalid)
    working, textbook = (blank_unanswered(each, statistics) for each in (coef, matmul(coef, factored.to_textbook[0].T)))
    found = Reported(Estimate(factorisation, working, statistics), textbook, factored.dropped)
    return units.reported(found), factored.settled & is_moderate(squares.total, sample.y)


def will_settle(factored: Any, data: Data) -> Bool[Array, " responses"]:
    """The responses that their design's factor will serve: those with no gap, and no y of an extreme size."""
    return factored.settled & is_moderate((factored.sample.weights * data.y**2).sum(1), data.y)
