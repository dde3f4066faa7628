"""Datasets that share x and weights and have no gaps: factor each candidate once, then one product fits them all.

The factor comes from QR, whose cost is spread over the batch. With orthonormal columns z = Qᵀy and rss = yᵀy − zᵀz.
Only that factor needs `solve`'s derivative rule; the rest is linear in y.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxbasis.bases.basis import digests_of
from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, einsum, if_any, matmul, times_rows
from jaxbasis.core.pytree import Data, choose
from jaxbasis.core.rules import rematerialised, with_derivative, worth_keeping
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.choice import dense_design
from jaxbasis.designs.model import Model
from jaxbasis.fitting.criteria import first_best, rounding_share
from jaxbasis.fitting.estimate import Estimate, Factorisation, Reported, assess, blank_unanswered
from jaxbasis.fitting.fit import fit_each
from jaxbasis.fitting.sample import Sample, sample_of
from jaxbasis.fitting.status import is_usable
from jaxbasis.fitting.textbook import convert
from jaxbasis.fitting.units import Units, in_own_units, moderate
from jaxbasis.inference.covariance import mean_press
from jaxbasis.selection.select import Winners, candidate, is_doubtful, select_each
from jaxbasis.solvers import triangular
from jaxbasis.solvers.qr import orthonormalise
from jaxbasis.solvers.solve import as_factor
from jaxbasis.solvers.solver import Solver, has_cancelled, null_squares
from jaxbasis.solvers.squares import Squares


class Projector(NamedTuple):
    """One candidate. Like all that a kernel takes, its arrays start with an axis of datasets, here of length 1."""

    factorisation: Factorisation
    columns: Float[Array, "1 p n"]
    """Orthonormal under the weights."""
    live: Bool[Array, "1 p"]
    invalid: Bool[Array, " 1"]


class SharedFit(NamedTuple):
    projector: Projector
    sample: Sample
    weighted: Float[Array, "1 p n"]
    to_textbook: Float[Array, "1 p p"]
    dropped: Bool[Array, "1 p"]


class SharedCandidates(NamedTuple):
    projectors: Projector
    """With an axis of candidates after the first."""
    sample: Sample
    weighted: Float[Array, "1 columns n"]
    """Every candidate's columns but those that are padding, times the weights, and a last one of zeros."""
    slots: Int[Array, "1 candidates p"]
    """Where each candidate's columns lie in `weighted`."""


def _over_factor(factor: Array, dense: Array) -> Array:
    """BR⁻¹. It has the derivative of Q, which has the more accurate value."""
    return einsum("pqb,bpn->bqn", triangular.inverse(factor), dense)


def _project(model: Model, sample: Sample) -> Projector:
    design, weights = dense_design(model, sample.x), sample.weights
    q, factor, null_tolerance = orthonormalise(*lax.stop_gradient((design, weights)))
    factor = as_factor(factor, design, weights)
    columns = divide(q, jnp.sqrt(lax.stop_gradient(weights))[:, None])
    columns = with_derivative(lambda push, *_: push(_over_factor), columns, factor, design.dense())
    factorisation = Factorisation(model, jnp.moveaxis(factor, -1, 0), null_tolerance)
    return Projector(factorisation, columns, design.info.live, sample.invalid_for(design))


def prepare_fit(model: Model, data: Data) -> SharedFit:
    sample = sample_of(data, model.basis.arity)
    projector = _project(model.bound(digests_of(model.basis, data.x, sample.focus)), sample)
    identity = jnp.eye(model.size, dtype=sample.y.dtype)[None]
    weighted = projector.columns * sample.weights[:, None]
    return SharedFit(projector, sample, weighted, *convert(projector.factorisation, identity))


def prepare_candidates(parameters: tuple[Model, Array, Array], data: Data) -> SharedCandidates:
    """`real` lists the columns that are not padding, counting through all candidates."""
    models, real, slots = parameters
    sample = sample_of(data, models.basis.arity)
    digests = digests_of(candidate(models, 0).basis, data.x, sample.focus)
    projectors = loops.map(
        lambda index: _project(candidate(models, index).bound(digests), sample), jnp.arange(slots.shape[1])
    )
    projectors = jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 0, 1), projectors)
    columns = projectors.columns.reshape(1, -1, sample.y.shape[1])[:, real[0]]
    weighted = jnp.pad(columns * sample.weights[:, None], [(0, 0), (0, 1), (0, 0)])
    return SharedCandidates(projectors, sample, weighted, slots)


def fit_shared(shared: SharedFit, data: Data) -> tuple[Reported, Array]:
    """The fits, and which are settled: those without a gap."""
    projector, model, weights = shared.projector, shared.projector.factorisation.model, shared.sample.weights
    sample, units = in_own_units(shared.sample._replace(y=data.y), model, hasty=True)
    y, constant = sample.y, shared.weighted.sum(2).T
    z, total = worth_keeping((times_rows(y, shared.weighted[0]), (weights * y**2).sum(1)))
    # With the constant in the span, as it is whenever this is used, Σwy = (Qᵀ1)ᵀz.
    mean = divide((constant * z).sum(0), weights.sum(1))
    quick = z.T, Squares(total - (z**2).sum(0), total - weights.sum(1) * mean**2, total), jnp.zeros_like(total)

    @jax.checkpoint
    def refined(z: Array, y: Array) -> tuple[Array, Squares, Array]:
        # With some splines dropped, the others might make up a large mean only by huge coefficients.
        level = lax.stop_gradient(mean if model.spans_constant else 0 * mean)
        y, z = y - level[:, None], z - constant * level[None]
        residuals = y - einsum("pb,pn->bn", z, projector.columns[0])
        more = times_rows(residuals, shared.weighted[0])
        rss = jnp.maximum((weights * residuals**2).sum(1) - (more**2).sum(0), 0)
        return (z + more).T, Squares(rss, null_squares(weights, y), total), level

    rough = has_cancelled(quick[1].rss, total, y.shape[1])
    z, squares, level = if_any(rough, lambda: choose(rough, refined(z, y), quick), lambda: quick)
    coef = triangular.backward(jnp.moveaxis(projector.factorisation.factor, 0, -1), z.T).T
    found = assess(projector.factorisation, projector.live, sample, squares, projector.invalid, jnp.asarray(True))
    textbook = blank_unanswered(einsum("bq,pq->bp", coef, shared.to_textbook[0]), found)
    reported = Reported(
        Estimate(projector.factorisation, blank_unanswered(coef, found), found), textbook, shared.dropped
    )
    return units.reported(Units(level=level).reported(reported)), moderate(total, y)


def fit_shared_or_each(shared: SharedFit, data: Data, solver: Solver) -> tuple[Reported, Array]:
    """For traced data, in which nobody can look for gaps beforehand."""
    each = rematerialised(lambda model, data: fit_each(model, data, solver, True))
    model, weights = shared.projector.factorisation.model, shared.sample.weights
    return _by_gaps(data.y, weights, lambda: each(model, data), lambda: fit_shared(shared, data))


def _by_gaps(y: Array, weights: Array, each: Callable[[], Any], at_once: Callable[[], Any]) -> Any:
    """`each` if y has a gap or an extreme size anywhere, else `at_once`, whose shared results are repeated to match."""
    each, (y, weights) = traced_once(each), lax.stop_gradient((y, weights))
    like = jax.eval_shape(each)
    gaps = worth_keeping(~moderate((weights * y**2).sum(1), y))
    return if_any(gaps, each, lambda: jax.tree.map(lambda a, b: jnp.broadcast_to(a, b.shape), at_once(), like))


def select_shared(shared: SharedCandidates, data: Data, criterion: str) -> tuple[Winners, Array]:
    """The winners, and which are settled: those without a gap. Only winners get coefficients."""
    projectors, weights, slots, factorisations = (
        shared.projectors,
        shared.sample.weights,
        shared.slots[0],
        shared.projectors.factorisation,
    )
    sample, units = in_own_units(shared.sample._replace(y=data.y), factorisations.model, hasty=True)
    y, mean = sample.y, jnp.zeros_like(sample.y[:, 0])
    if factorisations.model.spans_constant:
        mean = divide((weights * y).sum(1), weights.sum(1))
        y = y - mean[:, None]
    z = matmul(y, shared.weighted[0].T)
    null = (weights * y**2).sum(1)
    quick = null[:, None] - _sum_by_candidate(z**2, slots)

    @jax.checkpoint
    def explicit(own: tuple[Array, Array]) -> Array:
        return (weights * (y - matmul(z[:, own[0]], own[1])) ** 2).sum(1)

    rough = has_cancelled(quick, null[:, None], y.shape[1])
    rss = if_any(
        rough, lambda: jnp.where(rough, loops.map(explicit, (slots, projectors.columns[0])).T, quick), lambda: quick
    )
    total = null + weights.sum(1) * mean**2
    squares = Squares(rss, null[:, None], total[:, None])
    counts = jax.tree.map(lambda leaf: leaf[:, None], sample)
    every = assess(factorisations, projectors.live, counts, squares, projectors.invalid, jnp.asarray(True))

    @jax.checkpoint
    def left_out(own: tuple[Array, Array]) -> Array:
        return mean_press(sample, y - matmul(z[:, own[0]], own[1]), weights * (own[1] ** 2).sum(0)[None], total)

    if criterion == "loocv":
        scores = jnp.where(is_usable(every.status), loops.map(left_out, (slots, projectors.columns[0])).T, jnp.inf)
    else:
        scores = getattr(every, criterion)

    size, loglik = lax.stop_gradient((divide(total, weights.sum(1)), every.loglik))
    best = first_best(criterion, scores, sample.n, rounding_share(jnp.sqrt(size), loglik.max(1), sample.n))
    best = jnp.where(jnp.isinf(scores).all(1), projectors.invalid[0].argmin(), best).astype(jnp.int32)
    factorisation = factorisations._replace(factor=factorisations.factor[0, best])
    squares = Squares(jnp.take_along_axis(rss, best[:, None], 1)[:, 0], null, total)
    found = assess(
        factorisation, projectors.live[0, best], sample, squares, projectors.invalid[0, best], jnp.asarray(True)
    )
    coef = triangular.backward(jnp.moveaxis(factorisation.factor, 0, -1), jnp.take_along_axis(z, slots[best], 1).T).T
    coef = blank_unanswered(Units(level=mean).coef(coef, factorisations.model.constant), found)
    return Winners(scores, best, factorisations, coef, found, is_doubtful(factorisations).any(1)).in_user_units(
        criterion, units
    ), moderate(total, sample.y)


def _sum_by_candidate(values: Float[Array, "batch columns"], slots: Array) -> Float[Array, "batch candidates"]:
    if values.shape[1] - 1 == slots.size:
        return values[:, :-1].reshape(len(values), *slots.shape).sum(2)
    column = jnp.arange(values.shape[1])[:, None]
    last = jnp.where(slots < values.shape[1] - 1, slots, 0).max(1)
    return matmul(values, ((column >= slots[None, :, 0]) & (column <= last[None])).astype(values.dtype))


def select_shared_or_each(
    shared: SharedCandidates, data: Data, criterion: str, solver: Solver
) -> tuple[Winners, Array]:
    """For traced data, in which nobody can look for gaps beforehand."""
    count = shared.slots.shape[1]
    each = jax.checkpoint(lambda models, data: select_each(models, data, count, criterion, solver, True))

    def all_at_once() -> tuple[Winners, Array]:
        winners, settled = select_shared(shared, data, criterion)
        return winners.with_own_factorisations(), settled

    return _by_gaps(
        data.y, shared.sample.weights, lambda: each(shared.projectors.factorisation.model, data), all_at_once
    )
