"""The general path: bind the basis, build B, solve, assess.

`fit_each` takes those steps for datasets that are each a design of their own: by their x, their gaps, or weights that
IRLS moves. Where many responses y share x, the weights and any given λ, `factor_designs` takes the steps that need no
y, once, and `fit_responses` the rest.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import matmul
from jaxbasis.core.pytree import Data, datasets
from jaxbasis.core.rules import with_derivative
from jaxbasis.designs.choice import dense_design, design_for
from jaxbasis.designs.design import Design
from jaxbasis.designs.model import Model
from jaxbasis.fitting import least_squares
from jaxbasis.fitting.descent import descend_squares
from jaxbasis.fitting.estimate import (
    Estimate,
    Factorisation,
    Reported,
    assess,
    blank_invalid,
    column_means,
    or_overflowed,
)
from jaxbasis.fitting.glm import fit_glm
from jaxbasis.fitting.loss import fit_loss
from jaxbasis.fitting.robust import fit_robust
from jaxbasis.fitting.sample import Sample, sample_of
from jaxbasis.fitting.textbook import convert, is_deficient, report
from jaxbasis.fitting.units import Units, first_row_serves, in_own_units, is_moderate, levelled
from jaxbasis.smoothing.dense import at_given_smoothing
from jaxbasis.solvers.descent import Descent
from jaxbasis.solvers.projection import Projector
from jaxbasis.solvers.solver import Solver


def fit_each(
    model: Model, data: Data, solver: Solver, fallback: bool, keep_for_gradient: bool = True
) -> tuple[Reported, Array]:
    """The fits, and which are settled. Without `fallback`, only those of full rank and good condition are."""
    # Rows with a gap get the weight 0, and y is scaled if it could overflow.
    sample, units = sample_for(model, data, fallback)
    # Knots and ranges that were left to the data are filled in.
    model = model.bound_to(data.x, sample.conditioning_rows)
    fitted, settled = estimate(model, sample, solver, fallback, keep_for_gradient)
    # B was a well-conditioned form of the basis. Users get the coefficients of its textbook form, in y's own units.
    reported = units.reported(report(fitted, full_rank=not fallback))
    return reported, settled if fallback else settled & ~is_deficient(fitted.factorisation)


def estimate(
    model: Model, sample: Sample, solver: Solver, fallback: bool, keep_for_gradient: bool = False
) -> tuple[Estimate, Array]:
    """ω and the criteria of a model that is bound, and which datasets are settled."""
    # B, as an operator that gives Bω, Bᵀv and BᵀWB.
    design = design_for(model, sample.x, datasets((model, sample)))
    model, design = at_given_smoothing(model, design)
    if model.family.is_least_squares:
        solution, factorisation, invalid = (
            descend_squares(solver, model, design, sample)
            if isinstance(solver, Descent)
            else least_squares.solve_each(model, design, sample, solver, fallback, keep_for_gradient)
        )
        statistics = assess(factorisation, design.info.live, sample, solution.squares, invalid, solution.converged)
        coef = blank_invalid(solution.coef, sample.n, or_overflowed(invalid, solution.squares))
        fitted = Estimate(factorisation, coef, statistics, solution.progress)
        # Where the sample was not made finite, y was not scaled either, and its squares may have left the range.
        total = solution.squares.total
        y_in_range = sample.finite or (jnp.isnan(total) | is_moderate(total, sample.y))
        settled = invalid | (solution.settled & y_in_range)
    else:
        fit_family = fit_glm if model.family.is_glm else fit_robust if model.family.is_robust else fit_loss
        fitted, settled = fit_family(model, design, sample, solver, fallback)
    means = column_means(model, design, sample)
    return fitted._replace(factorisation=fitted.factorisation._replace(means=means)), settled


def sample_for(model: Model, data: Data, fallback: bool) -> tuple[Sample, Units]:
    finite = fallback or model.basis.is_penalised or not model.family.is_least_squares
    sample = sample_of(data, model.basis.arity, finite)
    return in_own_units(sample, model, always=finite) if model.family.is_location else (sample, Units())


class SharedWork(NamedTuple):
    """All that the responses of each design have in common."""

    sample: Sample
    design: Design
    factorisation: Factorisation
    projector: Projector
    to_textbook: Float[Array, "designs p p"]
    dropped: Bool[Array, "designs p"]
    settled: Bool[Array, " designs"]


def factor_designs(model: Model, data: Data, solver: Solver) -> SharedWork:
    """Bind the basis, build B and factor it, once for all y. Cholesky settles only sound designs, and QR all."""
    sample = sample_of(data, model.basis.arity)
    model = model.bound_to(data.x, sample.conditioning_rows)
    count, full_rank = datasets((model, sample)), solver.has_fallback
    design = design_for(model, sample.x, count) if full_rank else dense_design(model, sample.x)
    model, design = at_given_smoothing(model, design)
    projector, factorisation, invalid = least_squares.factorise(model, design, sample, solver)
    factorisation = factorisation._replace(means=column_means(model, design, sample))
    to_textbook, dropped = convert(factorisation, jnp.eye(model.size, dtype=sample.y.dtype)[None], full_rank)
    settled = invalid | (projector.settled & ~(is_deficient(factorisation) & full_rank))
    return SharedWork(
        sample._replace(x=(), invalid=invalid), design, factorisation, projector, to_textbook, dropped, settled
    )


def fit_responses(parameters: tuple[SharedWork, Any], data: Data, shares_y: bool) -> tuple[Reported, Array]:
    """The fits of one design's responses, and which are settled."""
    shared, _ = parameters  # from `factor_designs`
    design, factorisation = shared.design, shared.factorisation
    sample, units = levelled(shared.sample._replace(y=data.y), factorisation.model, shares_y)
    coef, squares = least_squares.solve_responses(factorisation, design, sample, shared.projector)
    statistics = assess(factorisation, design.info.live, sample, squares, sample.invalid)
    textbook = _textbook(shared, coef, sample.y)
    working, textbook = (blank_invalid(each, sample.n, sample.invalid) for each in (coef, textbook))
    reported = Reported(Estimate(factorisation, working, statistics), textbook, shared.dropped)
    # A huge y in a row of weight 0 spoils only the squares of the residuals.
    return units.reported(reported), shared.settled & is_moderate(squares.total, sample.y) & ~jnp.isnan(squares.rss)


def _textbook(shared: SharedWork, coef: Array, y: Array) -> Array:
    def converted(coef: Array, to_textbook: Array) -> Array:
        return matmul(coef, to_textbook[0].T)

    if not shared.projector.is_direct:
        return converted(coef, shared.to_textbook)
    # Converting the design's pseudo-inverse costs less than converting every response's coefficients.
    direct = Projector.direct(*lax.stop_gradient((shared.projector, y, shared.to_textbook[0])))
    return with_derivative(lambda push, *_: push(converted), direct, coef, shared.to_textbook)


def will_settle(shared: Any, data: Data, shares_y: bool = False) -> Bool[Array, " responses"]:
    """The responses that their design's factor will serve: those with no gap, and no y of an extreme size."""
    if shares_y:
        return shared.settled & first_row_serves(shared.sample._replace(y=data.y), shared.factorisation.model)
    return shared.settled & is_moderate((shared.sample.weights * data.y**2).sum(1), data.y)
