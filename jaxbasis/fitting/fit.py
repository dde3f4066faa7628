"""Fitting one model to each dataset: bind it, build B, solve, assess."""

import jax.numpy as jnp
from jax import Array

from jaxbasis.bases.basis import digests_of
from jaxbasis.core.pytree import Data, datasets
from jaxbasis.designs.choice import design_for
from jaxbasis.designs.design import Design
from jaxbasis.designs.model import Model
from jaxbasis.families.names import LINKED
from jaxbasis.fitting.estimate import Estimate, Reported, assess, blank_unanswered, column_means
from jaxbasis.fitting.glm import fit_glm
from jaxbasis.fitting.least_squares import least_squares
from jaxbasis.fitting.robust import fit_robust
from jaxbasis.fitting.sample import Sample, sample_of
from jaxbasis.fitting.textbook import is_deficient, report
from jaxbasis.fitting.units import Units, in_own_units, moderate
from jaxbasis.solvers.solver import Solver


def fit_each(model: Model, data: Data, solver: Solver, fallback: bool) -> tuple[Reported, Array]:
    """The fits, and which are settled. Without `fallback`, only those of full rank and good condition are."""
    sample, units = sample_for(model, data, fallback)
    model = model.bound(digests_of(model.basis, data.x, sample.focus))
    found, settled = estimate(model, sample, solver, fallback, keep=True)
    settled = settled if fallback else settled & ~is_deficient(found.factorisation)
    return units.reported(report(found, full_rank=not fallback)), settled


def sample_for(model: Model, data: Data, fallback: bool) -> tuple[Sample, Units]:
    careful = fallback or model.basis.is_penalised or model.family != "gaussian"
    return in_own_units(sample_of(data, model.basis.arity, careful), model, hasty=not careful)


def estimate(
    model: Model, sample: Sample, solver: Solver, fallback: bool, keep: bool = False
) -> tuple[Estimate, Array]:
    design = design_for(model, sample.x, datasets((model, sample)))
    if model.family == "gaussian":
        found, settled = _fit_gaussian(model, design, sample, solver, fallback, keep)
    else:
        found, settled = (fit_glm if model.family in LINKED else fit_robust)(model, design, sample, solver, fallback)
    return found._replace(
        factorisation=found.factorisation._replace(means=column_means(model, design, sample))
    ), settled


def _fit_gaussian(
    model: Model, design: Design, sample: Sample, solver: Solver, fallback: bool, keep: bool
) -> tuple[Estimate, Array]:
    solution, factorisation, invalid = least_squares(model, design, sample, solver, fallback, keep)
    statistics = assess(factorisation, design.info.live, sample, solution.squares, invalid, solution.converged)
    found = Estimate(factorisation, blank_unanswered(solution.coef, statistics), statistics, solution.progress)
    total = solution.squares.total
    in_range = sample.careful or jnp.isnan(total) | moderate(total, sample.y)
    return found, (solution.settled & in_range) | invalid
