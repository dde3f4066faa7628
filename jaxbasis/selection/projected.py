"""Candidates on a design that has many responses: each is factored once, and then one product scores them all.

The factors come from QR. With orthonormal columns z = Qᵀy and rss = yᵀy − zᵀz. Only Q and R need a derivative rule,
since the rest is linear in y.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.bases.basis import summaries_of
from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, einsum, matmul, opaque
from jaxbasis.core.mapping import for_each_design
from jaxbasis.core.platform import platform
from jaxbasis.core.pytree import Data
from jaxbasis.core.rules import with_derivative
from jaxbasis.designs.choice import dense_design
from jaxbasis.designs.model import Model
from jaxbasis.fitting.criteria import first_best, rounding_share
from jaxbasis.fitting.estimate import Factorisation, assess, blank_unanswered
from jaxbasis.fitting.sample import Sample, sample_of
from jaxbasis.fitting.status import is_usable
from jaxbasis.fitting.units import Units, is_moderate, levelled
from jaxbasis.inference.covariance import mean_press
from jaxbasis.selection.select import Winners, candidate, is_doubtful
from jaxbasis.solvers.projection import Squares
from jaxbasis.solvers.qr import QR
from jaxbasis.solvers.rounding import explicit_where_cancelled
from jaxbasis.solvers.solve import factorise
from jaxbasis.solvers.triangular import Triangular


class _Candidate(NamedTuple):
    factorisation: Factorisation
    columns: Float[Array, "designs p n"]
    """Orthonormal under the weights."""
    live: Bool[Array, "designs p"]
    invalid: Bool[Array, " designs"]


class FactoredCandidates(NamedTuple):
    candidates: _Candidate
    """With an axis of candidates after that of the designs."""
    sample: Sample
    weighted: Float[Array, "designs columns n"]
    """Every candidate's columns but those that are padding, times the weights, and a last one of zeros."""
    settled: Bool[Array, " designs"]


def factor_candidates(models: Model, data: Data, real: bytes) -> FactoredCandidates:
    """`real` has a flag for each column of each candidate, which is False for padding."""
    return for_each_design(functools.partial(_factor_candidates, np.frombuffer(real, bool)), models, data)


def _factor_candidates(real: np.ndarray, models: Model, data: Data) -> FactoredCandidates:
    sample = sample_of(data, models.basis.arity)
    summaries, weights = summaries_of(candidate(models, 0).basis, data.x, sample.conditioning_rows), sample.weights

    def over_factor(factor: Triangular, dense: Array) -> Array:
        """BR⁻¹. It has the derivative of Q, which has the more accurate value."""
        return einsum("pqb,bpn->bqn", factor.inverse(), dense)

    def factor_one(index: Array) -> _Candidate:
        model = candidate(models, index).bound(summaries)
        design = dense_design(model, sample.x)
        projector = factorise(design, weights, QR())
        columns = divide(projector.q, lax.stop_gradient(weights)[:, None])
        columns = with_derivative(lambda push, *_: push(over_factor), columns, projector.factor, design.dense())
        factorisation = Factorisation(model, projector.factor, projector.null_tolerance)
        return _Candidate(factorisation, columns, design.info.live, sample.invalid_for(design))

    indices = jnp.arange(len(real) // models.size)
    each = jax.vmap(factor_one)(indices) if platform().is_accelerator else loops.map(factor_one, indices)
    each = jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 0, 1), each)
    columns = each.columns.reshape(1, len(real), -1)[:, opaque(np.flatnonzero(real))]
    weighted = jnp.pad(columns * weights[:, None], [(0, 0), (0, 1), (0, 0)])
    return FactoredCandidates(each, sample._replace(x=()), weighted, jnp.ones(1, bool))


def select_responses(
    parameters: tuple[FactoredCandidates, Any], data: Data, real: bytes, criterion: str, own: bool
) -> tuple[Winners, Array]:
    """The winners for one design's responses, and which are settled. Only winners get coefficients.

    Unless each response is to have its `own` factorisation, they share those of all the candidates.
    """
    shared, is_real = parameters[0], np.frombuffer(real, bool)
    each, weights, factorisations = shared.candidates, shared.sample.weights, shared.candidates.factorisation
    # Where each candidate's columns lie in `weighted`.
    slots = np.where(is_real, np.cumsum(is_real) - 1, is_real.sum()).reshape(-1, factorisations.model.size)
    slots = opaque(jnp.asarray(slots, jnp.int32), 0)
    sample, units = levelled(shared.sample._replace(y=data.y), factorisations.model)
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

    rss = explicit_where_cancelled(
        quick, null[:, None], y.shape[1], lambda: loops.map(explicit, (slots, each.columns[0])).T
    )
    total = null + weights.sum(1) * mean**2
    squares = Squares(rss, null[:, None], total[:, None])
    counts = jax.tree.map(lambda leaf: leaf[:, None], sample)
    every = assess(factorisations, each.live, counts, squares, each.invalid)

    @jax.checkpoint
    def left_out(own: tuple[Array, Array]) -> Array:
        return mean_press(sample, y - matmul(z[:, own[0]], own[1]), weights * (own[1] ** 2).sum(0)[None], total)

    if criterion == "loocv":
        scores = jnp.where(is_usable(every.status), loops.map(left_out, (slots, each.columns[0])).T, jnp.inf)
    else:
        scores = getattr(every, criterion)

    size, loglik = lax.stop_gradient((divide(total, weights.sum(1)), every.loglik))
    best = first_best(criterion, scores, sample.n, rounding_share(jnp.sqrt(size), loglik.max(1), sample.n))
    best = jnp.where(jnp.isinf(scores).all(1), each.invalid[0].argmin(), best).astype(jnp.int32)
    factorisation = factorisations._replace(factor=Triangular(factorisations.factor.band[0, best]))
    squares = Squares(jnp.take_along_axis(rss, best[:, None], 1)[:, 0], null, total)
    found = assess(factorisation, each.live[0, best], sample, squares, each.invalid[0, best])
    coef = factorisation.factor.backward(jnp.take_along_axis(z, slots[best], 1).T).T
    coef = blank_unanswered(Units(level=mean).coef(coef, factorisations.model.constant), found)
    doubtful = is_doubtful(factorisations._replace(factor=Triangular(factorisations.factor.band[0]))).any(keepdims=True)
    winners = Winners(scores, best, factorisations, coef, found, doubtful).in_user_units(criterion, units)
    return winners.with_own_factorisations() if own else winners, is_moderate(total, sample.y)


def _sum_by_candidate(values: Float[Array, "batch columns"], slots: Array) -> Float[Array, "batch candidates"]:
    if values.shape[1] - 1 == slots.size:
        return values[:, :-1].reshape(len(values), *slots.shape).sum(2)
    if platform().is_accelerator:
        # A product would need the squares stored.
        return values[:, slots].sum(2)
    column = jnp.arange(values.shape[1])[:, None]
    last = jnp.where(slots < values.shape[1] - 1, slots, 0).max(1)
    return matmul(values, ((column >= slots[None, :, 0]) & (column <= last[None])).astype(values.dtype))
