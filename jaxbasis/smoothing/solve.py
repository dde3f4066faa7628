"""Penalised least squares at a given λ or at the best one, and the derivative of that choice."""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import divide, root
from jaxbasis.core.congruence import Rotation
from jaxbasis.core.pytree import datasets
from jaxbasis.core.rules import worth_keeping
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.design import Design
from jaxbasis.designs.mixed import mixed
from jaxbasis.designs.penalised import with_penalty
from jaxbasis.smoothing import newton, one, several
from jaxbasis.smoothing.criteria import Outcome, Standardised, derivatives
from jaxbasis.smoothing.dense import Roots, rotation_at, shares_of
from jaxbasis.smoothing.ridge_form import Balance, balance_of, dense_ridge_form, floored, ridge_form
from jaxbasis.solvers import implicit
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.projection import squares_of
from jaxbasis.solvers.solve import solve
from jaxbasis.solvers.solver import Solution, Solver
from jaxbasis.solvers.triangular import Triangular, times_transpose

# Residuals of size 1 at this many points say that the noise is of that size.
_SURE = 2000
# A dense penalty's weakest direction may lie this far below its diagonal, in log λ.
_OFF_DIAGONAL = 6


class Problem(NamedTuple):
    design: Design
    weights: Float[Array, "batch n"]
    y: Float[Array, "batch n"]
    n: Array
    penalty: Float[Array, "batch penalties p"]
    roots: Roots | None = None
    """Of dense penalties, of which `penalty` holds only the diagonals."""

    def rotated(self, rotation: Rotation) -> "Problem":
        design = mixed(self.design, rotation.mixture)
        return self._replace(design=design, penalty=rotation.diagonals, roots=rotation.roots)


def strength(lam: Float[Array, "batch penalties"], penalty: Array) -> Float[Array, "batch penalties p"]:
    """Each λd. An infinite λ counts as one that no data can resist, and whose products still do not overflow."""
    most = float(jnp.finfo(lam.dtype).max)
    return jnp.minimum(jnp.minimum(lam, most**0.7)[:, :, None] * penalty, most**0.95)


def is_in_range(total_weight: Array) -> Array:
    """Whether every λ that could matter beside these weights is in range, and below the one that counts as infinite."""
    most = float(jnp.finfo(total_weight.dtype).max) ** 0.55
    return (total_weight == 0) | ((total_weight > 1 / most) & (total_weight < most))


def solve_at(
    problem: Problem, lam: Array, solver: Solver, fallback: bool, keep_for_gradient: bool = False
) -> tuple[Solution, Array]:
    """The solution, whose factor is that of BᵀWB + S, and its `lost_df`."""
    design, weights, y, _, penalty, _ = problem
    total = strength(lam, penalty).sum(1)
    found = solve(*with_penalty(design, weights, y, total), solver, fallback, keep_for_gradient)
    return found._replace(squares=squares_of(design, weights, y, found.coef.T)), lost_df(found.factor, total)


def lost_df(factor: Triangular, penalty: Float[Array, "batch p"]) -> Float[Array, "batch p"]:
    """The degrees of freedom that each column loses to S: the diagonal of (BᵀWB + S)⁻¹S."""
    return penalty * (factor.inverse() ** 2).sum(1).T


def search_smoothing(
    problem: Problem, penalised: np.ndarray, criterion: str, fallback: bool, unit_noise: bool = False
) -> tuple[newton.Minimum, Balance, Array]:
    """The best ρ, its range, and whether it is settled. `penalised` marks the columns that have a penalty."""
    problem = lax.stop_gradient(problem._replace(n=problem.n.astype(problem.y.dtype)))
    return _search_smoothing(problem, tuple(penalised.tolist()), criterion, fallback, unit_noise)


@functools.partial(traced_once, static=(1, 2, 3, 4))
def _search_smoothing(
    problem: Problem, penalised: tuple[bool, ...], criterion: str, fallback: bool, unit_noise: bool
) -> tuple[newton.Minimum, Balance, Array]:
    if problem.roots is None:
        form, settled = ridge_form(*problem[:5], np.array(penalised), fallback)
    else:
        form, settled = dense_ridge_form(*problem[:5], problem.roots), jnp.ones(1, bool)
    if unit_noise:
        form = form._replace(rest=jnp.full_like(form.rest, _SURE), n=jnp.full_like(form.n, _SURE))
    # The scores then stay near 0 whatever the units of y, and keep their digits.
    size = form.rest + (form.z**2).sum(0)
    form = form._replace(z=form.z / jnp.sqrt(size)[None], rest=form.rest / size)
    balance = balance_of(form.root, form.diagonals, problem.design.total_weight(problem.weights))
    if len(form.diagonals) == 1:
        return one.search(one.path_of(form), balance, criterion), balance, settled
    if problem.roots is not None:
        balance = balance._replace(most=balance.most + _OFF_DIAGONAL)
    return several.search(form, balance, criterion), balance, settled


def best_smoothing(
    problem: Problem, penalised: np.ndarray, criterion: str, fallback: bool
) -> tuple[Float[Array, "batch penalties"], Bool[Array, " batch"], Bool[Array, " batch"]]:
    """λ, whether the search converged, and whether it is settled."""
    shape = (datasets(problem), problem.y.shape[1])
    problem = problem._replace(weights=jnp.broadcast_to(problem.weights, shape), y=jnp.broadcast_to(problem.y, shape))
    found, balance, settled = search_smoothing(problem, penalised, criterion, fallback)
    rho, inside = worth_keeping((found.rho, (found.rho > balance.bounds[0]) & (found.rho < balance.bounds[1])))

    def derivative(order: int) -> Any:
        return lambda rho, problem: _derivatives(problem, rho, penalised, criterion)[order - 1]

    lam = jnp.exp(implicit.as_root(derivative(1), rho, inside, problem, jacobian=derivative(2))).T
    return lam, found.done & _in_range(rho, balance), settled


def _in_range(rho: newton.Rho, balance: Balance) -> Bool[Array, " batch"]:
    """Whether each λ is a number, or else as good as 0 or infinite. Columns in extreme units may ask for neither."""
    limits = jnp.finfo(rho.dtype)
    least, most = math.log(limits.tiny), 0.7 * math.log(limits.max)
    return ((balance.near(jnp.clip(rho, least, most)) == balance.near(rho)) & (balance.most > 0.85 * least)).all(0)


def standardised(
    solution: Solution, lam: Array, penalty: Array, penalised: np.ndarray, roots: Roots | None = None
) -> Standardised:
    columns = np.flatnonzero(penalised)
    parts = jnp.moveaxis(strength(lam, penalty), 0, -1)[:, columns]
    total = parts.sum(0)
    half = root(total)[:, None] * solution.factor.inverse()[columns]
    shares = divide(parts, total[None]) if roots is None else shares_of(roots[..., columns], lam)
    return Standardised(root(total) * solution.coef.T[columns], times_transpose(half), shares)


def free_rank(solution: Solution, penalty: Float[Array, "batch penalties p"]) -> Array:
    """Of the columns that no penalty bears on."""
    return (solution.factor.kept & (penalty.sum(1) == 0)).sum(1)


def _derivatives(problem: Problem, rho: Array, penalised: np.ndarray, criterion: str) -> Any:
    """The same as the search's, but as a differentiable function of the data."""
    lam = jnp.exp(rho).T
    problem = problem if problem.roots is None else problem.rotated(rotation_at(problem.roots, lam))
    solution, lost = solve_at(problem, lam, Cholesky(), fallback=True)
    fit = standardised(solution, lam, problem.penalty, penalised, problem.roots)
    kept, free = solution.factor.kept.astype(rho.dtype), free_rank(solution, problem.penalty).astype(rho.dtype)
    # Only ratios to the rss matter, so it is taken as the unit.
    rss = floored(solution.squares.rss, fit.coef, solution.squares.total)
    fit, unit = fit._replace(coef=fit.coef / jnp.sqrt(rss)[None]), jnp.ones_like(rss)
    outcome = Outcome(1 + (fit.coef**2).sum(0), unit, unit, (kept - lost).sum(1))
    return derivatives(criterion, outcome, fit, problem.n.astype(rho.dtype), free)
