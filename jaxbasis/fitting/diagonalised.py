"""One penalty, and datasets that share x and weights and have no gaps: every factorisation is made once.

One matrix product takes y to the coordinates of the bidiagonal form, where each λ costs O(p), and another takes the
coefficients back.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.bases.basis import digests_of
from jaxbasis.core.arrays import divide, einsum, eps, if_any, matmul, times_rows
from jaxbasis.core.pytree import Data, choose, per_dataset, spread
from jaxbasis.core.rules import with_derivative
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.choice import dense_design
from jaxbasis.designs.design import to_square
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import (
    Estimate,
    Factorisation,
    Reported,
    Smoothing,
    assess,
    column_means,
    factored,
    penalty_of,
)
from jaxbasis.fitting.fit import fit_each
from jaxbasis.fitting.sample import Sample, sample_of
from jaxbasis.fitting.units import in_own_units, moderate
from jaxbasis.smoothing import one
from jaxbasis.smoothing.corrected import added_df
from jaxbasis.smoothing.ridge_form import Balance, balance_of, diagonals_of, floored
from jaxbasis.smoothing.solve import leaves_room
from jaxbasis.solvers import triangular
from jaxbasis.solvers.cholesky import factorise
from jaxbasis.solvers.qr import orthonormalise
from jaxbasis.solvers.solver import Solver, has_cancelled
from jaxbasis.solvers.squares import Squares


class SharedSmooth(NamedTuple):
    """Like all that a kernel takes, its arrays start with an axis of datasets, here of length 1."""

    factorisation: Factorisation
    """With the Gram matrix in place of the factor."""
    sample: Sample
    live: Bool[Array, "1 p"]
    columns: Float[Array, "1 p n"]
    """Orthonormal under the weights, and those without a penalty first."""
    to_working: Float[Array, "1 p p"]
    to_textbook: Float[Array, "1 p p"]
    matrix: one.Bidiagonal
    balance: Balance
    least: Float[Array, " 1"]
    """The log λ from which the Gram matrix plus the penalty is well conditioned."""


def prepare_smooth(model: Model, data: Data) -> SharedSmooth:
    model, data = lax.stop_gradient((model, data))
    sample = sample_of(data, model.basis.arity)
    model = model.bound(digests_of(model.basis, data.x, sample.focus))
    design, weights, penalised = dense_design(model, sample.x), sample.weights, model.penalised[0]
    penalty, q = penalty_of(model, weights.dtype), int((~penalised).sum())
    columns, factor, _ = orthonormalise(design, weights, penalised)
    square, diagonals = to_square(factor), diagonals_of(penalty, penalised)
    identity = jnp.eye(model.size - q, dtype=weights.dtype)[:, :, None]
    matrix, left, right = one.bidiagonalise(square[q:, q:] / jnp.sqrt(diagonals), identity, identity)
    columns = columns.at[0, q:].set(matmul(left[:, :, 0], columns[0, q:]))

    # The free columns' coefficients make up for the penalised ones'.
    right = jnp.pad(right[:, :, 0] / jnp.sqrt(diagonals[0]), [(0, 0), (q, 0)])
    free = jnp.eye(q, model.size, dtype=weights.dtype) - matmul(square[:q, q:, 0], right)
    free = matmul(triangular.inverse(factor)[:q, :q, 0], free)
    to_working = jnp.concatenate([free, right])[np.argsort(np.argsort(penalised, kind="stable"))][None]
    means = column_means(model, design, sample)
    to_textbook = per_dataset(jax.vmap(Model.to_textbook, (None, 1, None), 1), model, to_working, means)

    balance, gram = balance_of(square[q:, q:], diagonals, weights.sum(1)), design.gram(weights)
    rho = jnp.concatenate([jnp.full_like(balance.least, -jnp.inf), one.grid_of(balance)]).T
    tried = jnp.broadcast_to(gram, (*gram.shape[:2], rho.size)).at[:, 0].add(penalty[0].T * jnp.exp(rho))
    growth = factorise(tried, 0 * tried[:, 0], 0 * tried[:, 0])[2][None]
    # A live column that is zero at every row leaves nothing in the Gram matrix to mark it as kept.
    usable = ((gram[:, 0].T > 0) == design.info.live).all(1) & ~sample.invalid_for(design)
    usable &= leaves_room(weights.sum(1))
    safe = (growth < eps(growth) ** -0.5) & usable[:, None] & (factor[:q, 0] > 0).all()
    least = jnp.where(jnp.cumsum(~safe[:, ::-1], 1)[:, ::-1] == 0, rho, jnp.nan)
    factorisation = Factorisation(model, jnp.moveaxis(gram, -1, 0), jnp.zeros(1, weights.dtype), means=means)
    columns, matrix = divide(columns, jnp.sqrt(weights)[:, None]), one.Bidiagonal(*(each.T for each in matrix))
    return SharedSmooth(
        factorisation, sample, design.info.live, columns, to_working, to_textbook, matrix, balance, jnp.nanmin(least, 1)
    )


def smooth_shared(parameters: tuple[SharedSmooth, Array | None], data: Data) -> tuple[Reported, Array]:
    """The fits at the λ that are given, or else at the best, and which are settled."""
    shared, lam = parameters
    model, weights, columns = shared.factorisation.model, shared.sample.weights, shared.columns[0]
    sample, units = in_own_units(shared.sample._replace(y=data.y), model, hasty=True)
    y, q = sample.y, int((~model.penalised[0]).sum())
    z, total = times_rows(y, columns * weights), (weights * y**2).sum(1)
    quick = z.T, total - (z**2).sum(0)

    def refined() -> tuple[Array, Array]:
        residuals = y - einsum("pb,pn->bn", z, columns)
        more = times_rows(residuals, columns * weights)
        return (z + more).T, jnp.maximum((weights * residuals**2).sum(1) - (more**2).sum(0), 0)

    rough = has_cancelled(quick[1], total, y.shape[1])
    z, rest = if_any(rough, lambda: choose(rough, refined(), quick), lambda: quick)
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
    columns_live = shared.live.sum(dtype=y.dtype)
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
    found = assess(factorisation, shared.live, sample, squares, jnp.zeros(1, bool), jnp.asarray(converged))
    reported = Reported(Estimate(factorisation, coef, found), textbook, ~per_dataset(Model.textbook_live, model))
    return units.reported(reported), moderate(total, y) & (rho[0] >= shared.least)


def smooth_shared_or_each(parameters: tuple[SharedSmooth, Model], data: Data, solver: Solver) -> Reported:
    """For traced data, in which nobody can look for gaps beforehand. Derivatives are those of the general route."""
    shared, model = parameters

    @traced_once
    def each(model: Model, data: Data) -> Reported:
        return fit_each(model, data, solver, True)[0]

    fixed = lax.stop_gradient((model, data))
    quick, settled = smooth_shared((shared, fixed[0].smoothing), fixed[1])
    like = jax.eval_shape(each, *fixed)

    def completed() -> Any:
        found = quick._replace(estimate=quick.estimate._replace(factorisation=factored(quick.estimate.factorisation)))
        return jax.tree.map(lambda a, b: jnp.broadcast_to(a, b.shape), found, like)

    found = if_any(~spread(settled, len(data.y)), lambda: each(*fixed), completed)
    return with_derivative(lambda push, *_: push(each), found, model, data)
