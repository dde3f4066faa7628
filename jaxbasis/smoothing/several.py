"""The search for several λ at once, with a factorisation for each set of values tried."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.core.arrays import einsum
from jaxbasis.designs.design import to_band
from jaxbasis.smoothing import newton
from jaxbasis.smoothing.criteria import Outcome, Standardised, score, slopes
from jaxbasis.smoothing.ridge_form import Balance, RidgeForm
from jaxbasis.solvers import triangular


def fit_at(form: RidgeForm, rho: newton.Rho) -> tuple[Outcome, Standardised]:
    parts = jnp.exp(rho)[:, None] * form.shapes
    penalty = parts.sum(0, keepdims=True)
    root = form.root / jnp.sqrt(penalty)
    rows, left = _factor_beside_identity(jnp.concatenate([root, form.z[:, None]], axis=1))
    factor = to_band(rows[:, :-1], len(rows))
    half = triangular.inverse(factor)
    coef = (half * rows[None, :, -1]).sum(1)
    rss = form.rest + ((form.z - (root * coef[None]).sum(1)) ** 2).sum(0)
    edf = form.free + (1 - (half**2).sum(1)).sum(0)
    outcome = Outcome(form.rest + (left**2).sum(0), 2 * jnp.log(factor[:, 0]).sum(0), rss, edf)
    return outcome, Standardised(coef, einsum("ikb,jkb->ijb", half, half), parts / penalty)


def _factor_beside_identity(system: Float[Array, "m m+1 batch"]) -> tuple[Array, Float[Array, "m batch"]]:
    """The rows of R, and the residuals, in the QR of [I 0] above `system`. Each reflection touches one row of I."""
    index = jnp.arange(system.shape[1])[:, None]

    def step(system: Array, j: Array) -> tuple[Array, Array]:
        column = system[:, j, None]
        products = (column * system).sum(0)
        pivot = jnp.sqrt(1 + products[j])[None]
        row = jnp.where(index > j, products / pivot, 0)
        return system - column * (row / (pivot + 1))[None], jnp.where(index == j, pivot, row)

    system, rows = lax.scan(step, system, index[:-1, 0])
    return rows, system[:, -1]


def search(form: RidgeForm, balance: Balance, criterion: str) -> newton.Found:
    def look(rho: newton.Rho, _: Any) -> newton.Look:
        outcome, fit = fit_at(form, rho)
        return newton.Look(
            score(criterion, outcome, form.n, form.free), *slopes(criterion, outcome, fit, form.n, form.free)
        )

    middle = balance.mean + jnp.zeros_like(form.rest)[None]
    # REML seldom has a second minimum, and the others often do. With few points only a stiff curve has their score.
    starts = middle[None] if criterion == "reml" else jnp.stack([middle, middle - 5, 0 * middle + balance.most + 2])
    return newton.best_of(
        lambda which: newton.minimise(look, starts[which], balance.bounds, form.n), len(starts), middle
    )
