"""Datasets that share x and weights and have no gaps: factor each candidate once, then one product fits them all.

The factor comes from QR, whose cost is spread over the batch. With orthonormal columns z = Qᵀy and rss = yᵀy − zᵀz.
Only that factor needs `solve`'s derivative rule; the rest is linear in y.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxbasis.bases.basis import digests_of
from jaxbasis.bases.model import Model
from jaxbasis.core.arrays import divide, einsum, if_any, matmul, times_rows
from jaxbasis.core.pytree import Data, choose, per_dataset, spread
from jaxbasis.designs.choice import dense_design
from jaxbasis.engine import units
from jaxbasis.engine.estimate import Estimate, Frame, Reported, assess, blank_unanswered
from jaxbasis.engine.fit import fit_each
from jaxbasis.engine.sample import Sample, sample_of
from jaxbasis.engine.select import Winners, candidate, select_each
from jaxbasis.engine.textbook import convert
from jaxbasis.likelihood.gaussian import Squares
from jaxbasis.solvers import triangular
from jaxbasis.solvers.qr import orthonormalise
from jaxbasis.solvers.solve import as_factor
from jaxbasis.solvers.solver import Solver, has_cancelled, null_squares


class Projector(NamedTuple):
    """One candidate. Like all that a kernel takes, its arrays start with an axis of datasets, here of length 1."""

    frame: Frame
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


@jax.custom_jvp
def _as_orthonormal(columns: Array, factor: Array, dense: Array) -> Array:
    """Q's columns, which are the more accurate, with the derivative of BR⁻¹."""
    return columns


@_as_orthonormal.defjvp
def _as_orthonormal_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    def product(factor: Array, dense: Array) -> Array:
        return einsum("pqb,bpn->bqn", triangular.inverse(factor), dense)

    return _as_orthonormal(*primals), jax.jvp(product, primals[1:], tangents[1:])[1]


def _project(model: Model, sample: Sample) -> Projector:
    design, weights = dense_design(model, sample.x), sample.weights
    q, factor, slack = orthonormalise(*lax.stop_gradient((design, weights)))
    factor = as_factor(factor, design, weights)
    columns = _as_orthonormal(divide(q, jnp.sqrt(lax.stop_gradient(weights))[:, None]), factor, design.dense())
    frame = Frame(model, jnp.moveaxis(factor, -1, 0), slack)
    return Projector(frame, columns, design.info.live, sample.invalid_for(design))


def prepare_fit(model: Model, data: Data) -> SharedFit:
    sample = sample_of(data, model.basis.arity)
    projector = _project(model.bound(data), sample)
    identity = jnp.eye(model.size, dtype=sample.y.dtype)[None]
    weighted = projector.columns * sample.weights[:, None]
    return SharedFit(projector, sample, weighted, *per_dataset(convert, projector.frame, identity))


def prepare_candidates(parameters: tuple[Model, Array, Array], data: Data) -> SharedCandidates:
    """`real` lists the columns that are not padding, counting through all candidates."""
    models, real, slots = parameters
    sample, digests = sample_of(data, models.basis.arity), digests_of(candidate(models, 0).basis, data.x)
    projectors = lax.map(
        lambda index: _project(candidate(models, index).bound(data, digests), sample), jnp.arange(slots.shape[1])
    )
    projectors = jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 0, 1), projectors)
    columns = projectors.columns.reshape(1, -1, sample.y.shape[1])[:, real[0]]
    weighted = jnp.pad(columns * sample.weights[:, None], [(0, 0), (0, 1), (0, 0)])
    return SharedCandidates(projectors, sample, weighted, slots)


def _has_gaps(data: Data) -> Array:
    return ~jnp.isfinite(lax.stop_gradient(data.y).sum(1))


def fit_shared(shared: SharedFit, data: Data) -> tuple[Reported, Array]:
    """The fits, and which are settled: those without a gap."""
    projector, sample, weights = shared.projector, shared.sample, shared.sample.weights
    scaled, unit = units.in_own_units(data)
    y = scaled.y
    z = times_rows(y, shared.weighted[0])
    total = (weights * y**2).sum(1)
    # With the constant in the span, as it is whenever this is used, Σwy = (Qᵀ1)ᵀz.
    weighted_sum = (shared.weighted.sum(2).T * z).sum(0)
    quick = z.T, Squares(total - (z**2).sum(0), total - divide(weighted_sum**2, weights.sum(1)), total)

    @jax.checkpoint
    def refined(z: Array, y: Array) -> tuple[Array, Squares]:
        residuals = y - einsum("pb,pn->bn", z, projector.columns[0])
        more = times_rows(residuals, shared.weighted[0])
        rss = jnp.maximum((weights * residuals**2).sum(1) - (more**2).sum(0), 0)
        return (z + more).T, Squares(rss, null_squares(weights, y), total)

    rough = has_cancelled(quick[1].rss, total, y.shape[1])
    z, squares = if_any(rough, lambda: choose(rough, refined(z, y), quick), lambda: quick)
    coef = units.restore_coef(triangular.backward(jnp.moveaxis(projector.frame.factor, 0, -1), z.T).T, unit)
    found = assess(projector.frame, projector.live, sample, squares, projector.invalid, jnp.asarray(True))
    textbook = blank_unanswered(einsum("bq,pq->bp", coef, shared.to_textbook[0]), found)
    estimate = Estimate(projector.frame, blank_unanswered(coef, found), units.restore_statistics(found, unit))
    return Reported(estimate, textbook, shared.dropped), jnp.isfinite(total)


def fit_shared_or_each(shared: SharedFit, data: Data, solver: Solver) -> tuple[Reported, Array]:
    """For traced data, in which nobody can look for gaps beforehand."""
    model, count = shared.projector.frame.model, len(data.y)

    def without_model(result: tuple[Reported, Array]) -> Any:
        return spread(_with_model(result, None), count)

    each = jax.checkpoint(lambda model, data: without_model(fit_each(model, data, solver, True)))
    return _with_model(
        if_any(_has_gaps(data), lambda: each(model, data), lambda: without_model(fit_shared(shared, data))), model
    )


def _with_model(result: tuple[Reported, Array], model: Any) -> tuple[Reported, Array]:
    reported, settled = result
    estimate = reported.estimate._replace(frame=reported.estimate.frame._replace(model=model))
    return reported._replace(estimate=estimate), settled


def select_shared(shared: SharedCandidates, data: Data, criterion: str) -> tuple[Winners, Array]:
    """The winners, and which are settled: those without a gap. Only winners get coefficients."""
    projectors, sample, weights, slots = shared.projectors, shared.sample, shared.sample.weights, shared.slots[0]
    frames = projectors.frame
    scaled, unit = units.in_own_units(data)
    y, mean = scaled.y, jnp.zeros_like(scaled.y[:, 0])
    if frames.model.spans_constant:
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
        rough, lambda: jnp.where(rough, lax.map(explicit, (slots, projectors.columns[0])).T, quick), lambda: quick
    )
    total = null + weights.sum(1) * mean**2
    squares = Squares(rss, null[:, None], total[:, None])
    counts = sample._replace(n=sample.n[:, None], log_weights=sample.log_weights[:, None])
    scores = getattr(assess(frames, projectors.live, counts, squares, projectors.invalid, jnp.asarray(True)), criterion)

    best = jnp.where(jnp.isinf(scores).all(1), projectors.invalid[0].argmin(), scores.argmin(1)).astype(jnp.int32)
    frame = frames._replace(factor=frames.factor[0, best])
    squares = Squares(jnp.take_along_axis(rss, best[:, None], 1)[:, 0], null, total)
    found = assess(frame, projectors.live[0, best], sample, squares, projectors.invalid[0, best], jnp.asarray(True))
    z = (jnp.take_along_axis(z, slots[best], 1) + mean[:, None] * shared.weighted[0].sum(1)[slots[best]]).T
    coef = blank_unanswered(triangular.backward(jnp.moveaxis(frame.factor, 0, -1), z).T, found)
    return Winners(scores, best, frames, coef, found).in_user_units(criterion, unit), jnp.isfinite(total)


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
        return spread((winners.with_own_frames(), settled), len(data.y))

    return if_any(_has_gaps(data), lambda: each(shared.projectors.frame.model, data), all_at_once)
