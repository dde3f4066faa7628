"""Least squares for many knot sets on one dataset, from its knot table."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.core.arrays import divide, eps
from jaxbasis.designs.knot_table import KnotTable, table_of, tabled_equations
from jaxbasis.solvers.cholesky import cholesky
from jaxbasis.solvers.triangular import Triangular


class Tabled(NamedTuple):
    """One dataset."""

    table: KnotTable
    """Of y less its `mean`."""
    mean: Array
    null: Array
    total: Array


class Solved(NamedTuple):
    """Knot sets fitted to y less its mean."""

    factor: Triangular
    coef: Float[Array, "sets p"]
    rss: Float[Array, " sets"]
    error: Float[Array, " sets"]
    """How far rounding may have moved the rss, which is a difference. It is inf if the factorisation broke down."""
    condition: Float[Array, " sets"]


def tabulate(x: Array, weights: Array, y: Array, degree: int) -> Tabled:
    mean = divide((weights * y).sum(), weights.sum())
    centred = y - mean
    return Tabled(table_of(x, weights, centred, degree), mean, (weights * centred**2).sum(), (weights * y**2).sum())


def solve_sets(tabled: Tabled, splines: Any) -> Solved:
    gram, right = tabled_equations(tabled.table, splines)
    least = jnp.full_like(right, float(jnp.finfo(right.dtype).tiny) ** 0.25) * jnp.sqrt(tabled.table.points[1].max())
    factor, projected, condition = cholesky(gram, right, least)
    coef = factor.backward(projected)
    error = jnp.where(jnp.isfinite(condition), eps(coef) * (tabled.null + (coef**2 * gram[:, 0]).sum(0)), jnp.inf)
    return Solved(factor, coef.T, tabled.null - (projected**2).sum(0), error, condition)
