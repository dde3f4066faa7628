"""The one way to ω, and its derivative.

No solver is differentiated. Whichever ran, its answer satisfies BᵀW(y − Bω) = 0, and differentiating that gives
dω = (BᵀWB)⁻¹ d[BᵀW(y − Bω)], with ω held fixed on the right. Each rule is written in terms of its own result, so it
holds at every order.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxbasis.core.arrays import einsum
from jaxbasis.core.pytree import datasets
from jaxbasis.designs.design import Band, Design, to_band, to_square
from jaxbasis.likelihood.gaussian import Squares
from jaxbasis.solvers import triangular
from jaxbasis.solvers.solver import Solution, Solver, squares_of


def solve(design: Design, weights: Array, y: Array, solver: Solver, fallback: bool) -> Solution:
    """Weighted least squares for a batch. Weights and y are finite, and a row that is left out has weight 0."""
    shape = (datasets((design, weights, y)), y.shape[1])
    weights, y = jnp.broadcast_to(weights, shape), jnp.broadcast_to(y, shape)
    found = solver.minimise(*lax.stop_gradient((design, weights, y)), fallback)
    factor = jnp.moveaxis(found.factor, 0, -1)
    coef, squares = _at_solution((found.coef.T, found.squares), factor, design, weights, y)
    return found._replace(coef=coef.T, squares=squares, factor=jnp.moveaxis(as_factor(factor, design, weights), -1, 0))


@jax.custom_jvp
def _at_solution(answer: Any, factor: Band, design: Design, weights: Array, y: Array) -> tuple[Array, Squares]:
    return answer


@partial(_at_solution.defjvp, symbolic_zeros=True)
def _at_solution_jvp(primals: Any, tangents: Any) -> Any:
    _, factor, design, weights, y = primals
    coef, squares = _at_solution(*primals)
    kept = factor[:, 0] > 0

    def with_coef_fixed(design: Design, weights: Array, y: Array) -> tuple[Array, Squares]:
        # ω minimises rss, so moving it would change that by nothing to first order.
        return design.rmatvec(weights * (y - design.matvec(coef))), squares_of(design, weights, y, coef)

    def gram_times(vector: Array) -> Array:
        return jnp.where(kept, design.rmatvec(weights * design.matvec(jnp.where(kept, vector, 0))), 0)

    d_score, d_squares = _tangent(with_coef_fixed, (design, weights, y), tangents[2:])
    d_coef = lax.custom_linear_solve(
        gram_times, d_score, lambda _, vector: triangular.solve_gram(factor, vector), symmetric=True
    )
    return (coef, squares), (d_coef, d_squares)


@jax.custom_jvp
def as_factor(factor: Band, design: Design, weights: Array) -> Band:
    """`factor`, with the derivative that it has as the triangular factor of BᵀWB."""
    return factor


@partial(as_factor.defjvp, symbolic_zeros=True)
def _as_factor_jvp(primals: Any, tangents: Any) -> Any:
    # With K = R⁻¹ on the columns kept, R = KᵀG and KᵀGK = I. So dK = −KU, where U + Uᵀ = Kᵀ dG K and U is triangular.
    factor = as_factor(*primals)
    _, design, weights = primals
    if all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents[1:])):
        return factor, zero_from_primal(factor, symbolic_zeros=True)

    def gram(design: Design, weights: Array) -> Array:
        columns = design.dense()
        weighted = columns * weights[:, None]
        return einsum("bpn,bqn->pqb", weighted, jnp.broadcast_to(columns, weighted.shape))

    k = triangular.inverse(factor)
    half = einsum("pib,pqb->iqb", k, _tangent(gram, (design, weights), tangents[1:]))
    ones = jnp.ones((len(factor),) * 2, factor.dtype)
    upper = einsum("iqb,qjb->ijb", half, k) * ((jnp.triu(ones) + jnp.triu(ones, 1)) / 2)[:, :, None]
    return factor, to_band(half - einsum("jib,jqb->iqb", upper, to_square(factor)), factor.shape[1])


def _tangent(function: Callable[..., Any], primals: tuple[Any, ...], tangents: Any) -> Any:
    """`jax.jvp`'s tangent, at no cost for the inputs that do not move."""
    leaves, structure = jax.tree.flatten(primals)
    moving = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if not isinstance(t, SymbolicZero)}

    def of_moving(values: dict[int, Array]) -> Any:
        return function(*structure.unflatten([values.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))[1]
