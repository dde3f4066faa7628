"""The search for several λ at once, with a factorisation for each set of values tried."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, matmul, root
from jaxbasis.core.pytree import choose_last
from jaxbasis.core.tracing import traced_once
from jaxbasis.smoothing import newton
from jaxbasis.smoothing.criteria import Outcome, Standardised, derivatives, score
from jaxbasis.smoothing.dense import rotation_at, shares_of
from jaxbasis.smoothing.ridge_form import Balance, RidgeForm
from jaxbasis.solvers.triangular import Triangular, times_transpose


@traced_once
def fit_at(form: RidgeForm, rho: newton.Rho) -> tuple[Outcome, Standardised]:
    root, shares = _standardised(form, jnp.exp(rho))
    rows, left = _factor_beside_identity(jnp.concatenate([root, form.z[:, None]], axis=1))
    factor = Triangular.of_square(rows[:, :-1])
    half = factor.inverse()
    coef = (half * rows[None, :, -1]).sum(1)
    rss = form.rest + ((form.z - (root * coef[None]).sum(1)) ** 2).sum(0)
    edf = form.free + (1 - (half**2).sum(1)).sum(0)
    outcome = Outcome(form.rest + (left**2).sum(0), 2 * jnp.log(factor.pivots).sum(1), rss, edf)
    return outcome, Standardised(coef, times_transpose(half), shares)


def _standardised(form: RidgeForm, lam: Float[Array, "penalties batch"]) -> tuple[Array, Array]:
    """C in coordinates in which S is the identity, and each penalty's share of that."""
    if form.penalty_roots is None:
        parts = lam[:, None] * form.diagonals
        penalty = parts.sum(0, keepdims=True)
        return form.root / jnp.sqrt(penalty), parts / penalty
    rotation = rotation_at(form.penalty_roots, lam.T)
    mixture = divide(rotation.mixture, root((lam.T[:, :, None] * rotation.diagonals).sum(1, keepdims=True)))
    return jnp.moveaxis(matmul(jnp.moveaxis(form.root, -1, 0), mixture), 0, -1), shares_of(rotation.roots, lam.T)


def _factor_beside_identity(system: Float[Array, "m m+1 batch"]) -> tuple[Array, Float[Array, "m batch"]]:
    """The rows of R, and the residuals, in the QR of [I 0] above `system`. Each reflection touches one row of I."""
    index = jnp.arange(system.shape[1])[:, None]

    def step(system: Array, j: Array) -> tuple[Array, Array]:
        column = system[:, j, None]
        products = (column * system).sum(0)
        pivot = jnp.sqrt(1 + products[j])[None]
        row = jnp.where(index > j, products / pivot, 0)
        return system - column * (row / (pivot + 1))[None], jnp.where(index == j, pivot, row)

    system, rows = loops.scan(step, system, index[:-1, 0])
    return rows, system[:, -1]


def search(form: RidgeForm, balance: Balance, criterion: str) -> newton.Minimum:
    def evaluate(rho: newton.Rho, *_: Any) -> newton.Evaluation:
        outcome, fit = fit_at(form, rho)
        value = score(criterion, outcome, form.n, form.free)
        return newton.Evaluation(value, *derivatives(criterion, outcome, fit, form.n, form.free))

    def cross(k: Array, state: tuple[newton.Minimum, newton.Rho, Array]) -> tuple[newton.Minimum, newton.Rho, Array]:
        best, other, changed = state
        # Far above its balance a λ has done all that it can, so two such values do not differ.
        apart = abs(jnp.minimum(best.rho[k], balance.most[k] + 3) - jnp.minimum(other[k], balance.most[k] + 3)) > 1
        mixed = best.rho.at[k].set(other[k])
        value = lax.cond(
            apart.any(), lambda: score(criterion, fit_at(form, mixed)[0], form.n, form.free), lambda: best.value
        )
        wins = apart & (value < best.value)
        best = best._replace(rho=jnp.where(wins[None], mixed, best.rho), value=jnp.where(wins, value, best.value))
        return best, other, changed | wins

    # A trend with a small cycle on it has one minimum at a large λ and one at a small λ, and terms may differ in that.
    # So Newton's method runs from three starts (large, medium and small λ), and then from the best mixture of results.
    middle = balance.mean + jnp.zeros_like(form.rest)[None]
    starts = jnp.stack([0 * middle + balance.most + 2, middle, middle - 5])

    def round_of(index: Array, state: tuple[newton.Minimum, Array]) -> tuple[newton.Minimum, Array]:
        best, changed = state
        last = index == len(starts)
        found = newton.minimise(
            evaluate, jnp.where(last, best.rho, starts[index]), balance.bounds, form.n, last & ~changed
        )
        wins = (index == 0) | (found.value <= best.value)
        other = jnp.where(wins[None] & (index > 0), best.rho, found.rho)
        best = choose_last(wins, found, best)
        return loops.fori_loop(0, len(middle), cross, (best, jnp.where(last, best.rho, other), changed))[::2]

    nobody = newton.Minimum(middle, jnp.full_like(middle[0], jnp.inf), jnp.zeros(middle.shape[1], bool))
    return loops.fori_loop(0, len(starts) + 1, round_of, (nobody, nobody.done))[0]
