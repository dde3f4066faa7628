"""One penalty, and responses that each have their own λ: their design is brought to a bidiagonal form once.

One matrix product takes y to the coordinates of the bidiagonal form, where each λ costs O(p), and another takes the
coefficients back.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.core.arrays import divide, einsum, eps, matmul
from jaxbasis.core.mapping import for_each_design
from jaxbasis.core.pytree import Data, per_dataset
from jaxbasis.designs.choice import compressed_design, dense_design
from jaxbasis.designs.design import Design
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import (
    Estimate,
    Factorisation,
    Reported,
    Smoothing,
    assess,
    column_means,
    penalty_of,
    with_factors,
)
from jaxbasis.fitting.sample import Sample, sample_of
from jaxbasis.fitting.textbook import convert
from jaxbasis.fitting.units import in_own_units, is_moderate
from jaxbasis.smoothing import one
from jaxbasis.smoothing.corrected import added_df
from jaxbasis.smoothing.ridge_form import Balance, balance_of, diagonals_of, floored
from jaxbasis.smoothing.solve import is_in_range
from jaxbasis.solvers.cholesky import cholesky
from jaxbasis.solvers.projection import Projector, Squares, project
from jaxbasis.solvers.qr import orthonormalise
from jaxbasis.solvers.rounding import cholesky_is_safe
from jaxbasis.solvers.triangular import Triangular


class Diagonalised(NamedTuple):
    """All that the responses of each design have in common, whatever their λ."""

    factorisation: Factorisation
    """With the Gram matrix in place of the factor."""
    sample: Sample
    design: Design
    """Its columns are orthonormal under the weights, and those without a penalty come first."""
    to_working: Float[Array, "designs p p"]
    to_textbook: Float[Array, "designs p p"]
    matrix: one.Bidiagonal
    balance: Balance
    least: Float[Array, " designs"]
    """The log λ from which the Gram matrix plus the penalty is well conditioned."""


def diagonalise_designs(model: Model, data: Data) -> Diagonalised:
    return for_each_design(_diagonalise, *lax.stop_gradient((model._replace(smoothing=None), data)))


def _diagonalise(model: Model, data: Data) -> Diagonalised:
    sample = sample_of(data, model.basis.arity)
    model = model.bound_to(data.x, sample.conditioning_rows)
    design, weights, penalised = dense_design(model, sample.x), sample.weights, model.penalised[0]
    penalty, q = penalty_of(model, weights.dtype), int((~penalised).sum())
    columns, factor, _ = orthonormalise(design, weights, penalised)
    square, diagonals = factor.square(), diagonals_of(penalty, penalised)
    identity = jnp.eye(model.size - q, dtype=weights.dtype)[:, :, None]
    matrix, left, right = one.bidiagonalise(square[q:, q:] / jnp.sqrt(diagonals), identity, identity)
    columns = columns.at[0, q:].set(matmul(left[:, :, 0], columns[0, q:]))

    # The free columns' coefficients make up for the penalised ones'.
    right = jnp.pad(right[:, :, 0] / jnp.sqrt(diagonals[0]), [(0, 0), (q, 0)])
    free = jnp.eye(q, model.size, dtype=weights.dtype) - matmul(square[:q, q:, 0], right)
    free = matmul(factor.inverse()[:q, :q, 0], free)
    to_working = jnp.concatenate([free, right])[np.argsort(np.argsort(penalised, kind="stable"))][None]

    balance, gram = balance_of(square[q:, q:], diagonals, weights.sum(1)), design.gram(weights)
    rho = jnp.concatenate([jnp.full_like(balance.least, -jnp.inf), one.grid_of(balance)]).T
    tried = jnp.broadcast_to(gram, (*gram.shape[:2], rho.size)).at[:, 0].add(penalty[0].T * jnp.exp(rho))
    condition = cholesky(tried)[2][None]
    # A live column that is zero at every row leaves nothing in the Gram matrix to mark it as kept.
    usable = ((gram[:, 0].T > 0) == design.info.live).all(1) & ~sample.invalid_for(design)
    usable &= is_in_range(weights.sum(1))
    safe = cholesky_is_safe(condition, "refined") & usable[:, None] & factor.kept[:, :q].all()
    least = jnp.where(jnp.cumsum(~safe[:, ::-1], 1)[:, ::-1] == 0, rho, jnp.nan)
    means = column_means(model, design, sample)
    factorisation = Factorisation(model, Triangular.of_band(gram), jnp.zeros(1, weights.dtype), means=means)
    return Diagonalised(
        factorisation,
        sample._replace(x=()),
        compressed_design(model, divide(columns, jnp.sqrt(weights)[:, None])),
        to_working,
        convert(factorisation, to_working, full_rank=True)[0],
        one.Bidiagonal(*(each.T for each in matrix)),
        balance,
        jnp.nanmin(least, 1),
    )


def smooth_responses(parameters: tuple[Diagonalised, Model], data: Data, defer: bool) -> tuple[Reported, Array]:
    """The fits of one design's responses at the λ that are given, or else at the best, and which are settled.

    To `defer` their factors keeps the result small, but it can then not be differentiated.
    """
    shared, lam = parameters[0], parameters[1].smoothing
    model, design, weights = shared.factorisation.model, shared.design, shared.sample.weights
    sample, units = in_own_units(shared.sample._replace(y=data.y), model, always=False)
    y, q, live = sample.y, int((~model.penalised[0]).sum()), design.info.live
    # The coefficients of orthonormal columns are y's coordinates.
    identity = Triangular(jnp.ones((1, model.size, 1), y.dtype))
    projector = Projector(identity, shared.factorisation.null_tolerance, design.dense() * weights[:, None])
    z, (rest, _, total) = project(design, weights, y, projector)
    z, noise = z.T, floored(rest, z.T[q:], total)
    # With an intercept, the first of the columns is the constant.
    null, size = rest + (z[1:] ** 2).sum(0), noise + (z[q:] ** 2).sum(0)
    matrix, n = one.Bidiagonal(*(each.T for each in shared.matrix)), shared.sample.n.astype(y.dtype)
    path = one.Path(matrix, z[q:] / jnp.sqrt(size)[None], noise / size, n, jnp.full_like(n, q))
    by_reml = lam is None and model.criterion == "reml"
    if lam is None:
        rho, _, converged, _ = one.search(path, shared.balance, str(model.criterion))
        lam = jnp.exp(rho).T
    else:
        # Beyond these, λ is as good as 0 or infinite.
        far = -2 * np.log(eps(y)).item()
        rho, converged = jnp.clip(jnp.log(lam.T), shared.balance.least - far, shared.balance.most + far), True
    columns_live = live.sum(dtype=y.dtype)
    if by_reml:
        outcome, moments = one.with_moments(path._replace(rest=rest / size), rho, columns_live)
        added = added_df(moments, model.penalised, model.blocks, n - q)
    else:
        outcome, added = one.outcomes_at(path._replace(rest=rest / size), rho, 0)[0], jnp.zeros(1, y.dtype)
    rotated = jnp.concatenate([z[:q], one.coef_at(path, rho) * jnp.sqrt(size)[None]])
    coef, textbook = (einsum("qb,pq->bp", rotated, each[0]) for each in (shared.to_working, shared.to_textbook))

    owner = (model.membership() & model.penalised).any(1).astype(y.dtype)[None]
    lost = (columns_live - outcome.edf.T) * owner
    factorisation = shared.factorisation._replace(smoothing=Smoothing(lam, lost, jnp.ones(1, bool), added))
    squares = Squares(outcome.rss[0] * size, null, total)
    found = assess(factorisation, live, sample, squares, jnp.zeros(1, bool), converged)
    estimate = Estimate(factorisation if defer else with_factors(factorisation), coef, found)
    reported = Reported(estimate, textbook, ~per_dataset(Model.textbook_live, model))
    return units.reported(reported), is_moderate(total, y) & (rho[0] >= shared.least)
