"""`Descent` on a batch, for any family: where it starts, what it minimises, and the derivative of where it ends.

The default solver has run first. It gives λ, the columns that are dropped, and the derivative of the optimum.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import eps, matmul
from jaxbasis.core.pytree import choose, datasets, per_dataset, spread
from jaxbasis.designs.design import Design
from jaxbasis.designs.model import Model
from jaxbasis.fitting.criteria import CRITERIA
from jaxbasis.fitting.estimate import Factorisation, Reported, column_means, total_penalty
from jaxbasis.fitting.least_squares import solve_each
from jaxbasis.fitting.sample import Sample
from jaxbasis.fitting.status import is_usable
from jaxbasis.fitting.textbook import convert
from jaxbasis.smoothing.dense import at_given_smoothing
from jaxbasis.solvers.chains import chain_of
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.constrained import Textbook
from jaxbasis.solvers.descent import Descent
from jaxbasis.solvers.elimination import invert
from jaxbasis.solvers.implicit import undefined_where
from jaxbasis.solvers.irls import Observations
from jaxbasis.solvers.objective import Objective
from jaxbasis.solvers.projection import centred, squares_of
from jaxbasis.solvers.solver import Held, Progress, Solution
from jaxbasis.solvers.stepping import Geometry
from jaxbasis.solvers.triangular import Triangular

# A chain that keeps the fitted values within this many SDs of y of the plain optimum has changed nothing.
_UNMOVED = {"float64": 1e-5, "float32": 1e-3}


class Descended(NamedTuple):
    coef: Float[Array, "batch p"]
    converged: Bool[Array, " batch"]
    progress: Progress


def objective_of(loss: Callable[..., Array], data: Observations, level: Float[Array, " batch"]) -> Objective:
    """For coefficients that are measured from the constant `level`."""
    columns = data.design.dense()
    penalty = jnp.zeros_like(columns[:1, :, 0]) if data.penalty is None else data.penalty
    return Objective(loss, columns, data.y, data.weights, data.with_offset(level[:, None]), data.nuisance, penalty)


def as_coef(model: Model, level: Float[Array, " batch"]) -> Float[Array, "batch p"]:
    """The working coefficients of a constant."""
    return level[:, None] * model.constant.astype(level.dtype)[None]


def descend(
    solver: Descent,
    model: Model,
    design: Design,
    sample: Sample,
    objective: Objective,
    geometry: Geometry,
    optimum: Float[Array, "batch p"],
    found: Bool[Array, " batch"],
    skip: Bool[Array, " batch"],
) -> Descended:
    """`optimum` lends its derivative. Where the default solver has not `found` it, no descent has converged."""
    chain, (fixed, geometry) = chain_of(solver.optimizer, model.names), lax.stop_gradient((objective, geometry))
    factor, (start, skip) = geometry.factor, spread((geometry.origin, skip), len(optimum))

    def plain(start: Array, init: Array | None) -> Descended:
        def one(objective: Objective, geometry: Geometry, start: Array, skip: Array) -> Any:
            return solver.descend(objective, geometry, start, design.constant, skip)

        coef, arrived, progress = per_dataset(one, fixed, geometry, start, skip)
        coef += choose(jnp.isfinite(optimum).all(1), optimum - lax.stop_gradient(optimum), jnp.zeros_like(optimum))
        return Descended(_with_no_derivative(~(arrived & found), coef, init), arrived & found, progress)

    if chain is None and solver.init is None:
        return plain(start, None)
    to_textbook, to_working, dropped = _conversions(model, design, sample, factor)
    beta, init = lax.stop_gradient(_times(to_textbook, start)), solver.init
    beta = beta if chain is None else jnp.where(chain.frozen[None], 0, beta)
    if init is not None:
        # A start at which the loss is not finite, such as that of a fit that failed, is no start.
        warm = lax.stop_gradient(_times(to_working, init))
        usable = jnp.isfinite(per_dataset(Objective.__call__, fixed, warm - geometry.origin))
        # R⁻¹Rω has the same fitted values, and 0 for each column that is dropped.
        start, beta = choose(usable, (factor.backward(_whitened(factor, warm)).T, init), (start, beta))
    if chain is None:
        return plain(start, beta)

    textbook = Textbook(to_working, geometry.origin, jnp.where(dropped, 0, beta), dropped | chain.frozen[None])
    under = functools.partial(solver.descend_under, chain)
    last, differentiable, arrived, progress = per_dataset(under, objective, geometry, textbook, skip)
    last = _with_no_derivative(~(arrived & found & differentiable), last, beta)
    coef = _times(to_working, last)
    apart = jnp.sqrt((_whitened(factor, lax.stop_gradient(coef - optimum)) ** 2).sum(0))
    binds = ~(apart <= _UNMOVED[coef.dtype.name] * geometry.spread)
    return Descended(coef, arrived & found, progress._replace(held=Held(last, binds)))


def _conversions(model: Model, design: Design, sample: Sample, factor: Triangular) -> tuple[Array, Array, Array]:
    """The matrices from the working coefficients to the textbook ones and back, and which of the latter are dropped."""
    identity, means = jnp.eye(model.size, dtype=factor.band.dtype)[None], column_means(model, design, sample)
    factorisation = Factorisation(model._replace(smoothing=None), factor, jnp.zeros(1, identity.dtype), means=means)
    to_textbook, padding = convert(factorisation, identity, full_rank=True)
    to_working = per_dataset(invert, jnp.where(padding[:, None] | padding[:, :, None], identity, to_textbook))
    dropped = convert(lax.stop_gradient(factorisation), identity[:, :, :1])[1]
    return to_textbook, jnp.where(jnp.isfinite(to_working), to_working, 0), dropped


def _whitened(factor: Triangular, coef: Float[Array, "batch p"]) -> Float[Array, "p batch"]:
    """Rω."""
    return (factor.square() * coef.T[None]).sum(1)


def _times(matrix: Float[Array, "batch p p"], coef: Float[Array, "batch p"]) -> Float[Array, "batch p"]:
    return per_dataset(matmul, matrix, coef)


def _with_no_derivative(mask: Array, coef: Array, init: Array | None) -> Array:
    """For these datasets the derivative is NaN, in the start too."""
    moves = 0 if init is None else jnp.where(mask[:, None], init - lax.stop_gradient(init), 0)
    return undefined_where(mask, coef + moves)


def descend_squares(
    solver: Descent, model: Model, design: Design, sample: Sample, optimum: Array | None = None, found: Any = True
) -> tuple[Solution, Factorisation, Array]:
    """As `solve_each`. A caller that has an `optimum` with another derivative says whether it was `found`."""
    closed, factorisation, invalid = solve_each(model, design, sample, Cholesky(), True)
    smoothing, count = factorisation.smoothing, datasets((closed, sample))
    penalty = None if smoothing is None else total_penalty(factorisation.model, smoothing.values)
    if smoothing is not None and model.smoothing is None:
        # Penalties that overlap have columns of their own at the λ that was chosen.
        _, design = at_given_smoothing(model._replace(smoothing=smoothing.values), design)
        model = factorisation.model
    y, weights = spread((sample.y, sample.weights), count)
    level, left = lax.stop_gradient(centred(design, weights, y))
    # Where y varies by rounding alone, there is nothing to descend to.
    total = (weights * left**2).sum(1)
    size = jnp.sqrt(lax.stop_gradient(jnp.where(total <= (eps(y) * level) ** 2 * weights.sum(1), 0, total)))
    data = Observations(design, y - level[:, None], weights, None, penalty, jnp.ones((1, 1), y.dtype))
    objective = objective_of(_squared, data, jnp.zeros_like(level))
    geometry = Geometry(closed.factor, weights, weights, as_coef(model, level), size)
    optimum, found = closed.coef if optimum is None else optimum, closed.converged & found
    coef, converged, progress = descend(solver, model, design, sample, objective, geometry, optimum, found, invalid)
    squares = squares_of(design, weights, y, coef.T)
    return closed._replace(coef=coef, squares=squares, converged=converged, progress=progress), factorisation, invalid


def _squared(y: Array, eta: Array, _nuisance: Array) -> Array:
    return (y - eta) ** 2


def as_held(reported: Reported) -> Reported:
    """With the very coefficients that a chain left. Where it binds, nothing that counts on a free optimum is known."""
    estimate = reported.estimate
    if estimate.progress is None or (held := estimate.progress.held) is None:
        return reported
    found = estimate.statistics
    unknown: dict[str, Any] = dict.fromkeys(["edf", "error_scale", "pearson", "residual_df"], held.binds)
    unknown |= dict.fromkeys(CRITERIA, held.binds & is_usable(found.status))
    blanks = {
        name: jnp.where(mask, jnp.nan, value)
        for name, mask in unknown.items()
        if (value := getattr(found, name)) is not None
    }
    estimate = estimate._replace(statistics=found._replace(**blanks), progress=estimate.progress._replace(held=None))
    return Reported(estimate, jnp.where(jnp.isnan(reported.coef), jnp.nan, held.coef), reported.dropped)
