"""The one way to ω, and its derivative.

No solver is differentiated. Whichever ran, its answer satisfies BᵀW(y − Bω) = 0, and differentiating that gives
dω = (BᵀWB)⁻¹ d[BᵀW(y − Bω)], with ω held fixed on the right. Each rule is written in terms of its own result, so it
holds at every order.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.core.arrays import einsum, inner_products
from jaxbasis.core.pytree import datasets
from jaxbasis.core.rules import Push, with_derivative, worth_keeping
from jaxbasis.designs.design import Design
from jaxbasis.solvers.inverse import SharedInverse
from jaxbasis.solvers.projection import Projector, Squares, project, squares_of
from jaxbasis.solvers.solver import Solution, Solver
from jaxbasis.solvers.triangular import Triangular


def solve(
    design: Design, weights: Array, y: Array, solver: Solver, fallback: bool, keep_for_gradient: bool = False
) -> Solution:
    """Weighted least squares for a batch. Weights and y are finite, and a row that is left out has weight 0.

    A solution can be saved for the backward pass. That costs too much memory where there are many candidates.
    """
    shape = (datasets((design, weights, y)), y.shape[1])
    weights, y = jnp.broadcast_to(weights, shape), jnp.broadcast_to(y, shape)
    # By default this is `Cholesky.minimise`. What follows only gives its answer a derivative.
    solution = solver.minimise(*lax.stop_gradient((design, weights, y)), fallback)
    solution = worth_keeping(solution) if keep_for_gradient else solution
    coef, squares = with_derivative(
        _solution_rule, (solution.coef, solution.squares), (solution.factor, solution.inverse), design, weights, y
    )
    return solution._replace(coef=coef, squares=squares, factor=as_factor(solution.factor, design, weights))


def factorise(design: Design, weights: Array, solver: Solver) -> Projector:
    """The first half of `solve`, for designs that have several responses."""
    weights = jnp.broadcast_to(weights, (datasets((design, weights)), weights.shape[1]))
    projector = solver.factorise(*lax.stop_gradient((design, weights)))
    return projector._replace(factor=as_factor(projector.factor, design, weights))


def solve_factored(design: Design, weights: Array, y: Array, projector: Projector) -> tuple[Array, Squares]:
    """The second half, for one design and its responses."""
    solution = worth_keeping(project(*lax.stop_gradient((design, weights, y, projector))))
    inverse = projector.inverse and SharedInverse(projector.inverse)
    return with_derivative(_solution_rule, solution, lax.stop_gradient((projector.factor, inverse)), design, weights, y)


def _solution_rule(push: Push, answer: Any, factored: Any, design: Design, weights: Array, _y: Array) -> Any:
    factor, inverse = factored
    coef, kept = answer[0].T, factor.kept.T

    def solve_gram(_gram_times: Any, vector: Array) -> Array:
        return factor.solve_gram(vector) if inverse is None else inverse.solve_gram(factor, vector)

    def with_coef_fixed(_factored: Any, design: Design, weights: Array, y: Array) -> tuple[Array, Squares]:
        # ω minimises rss, so moving it would change that by nothing to first order.
        return design.rmatvec(weights * (y - design.matvec(coef))), squares_of(design, weights, y, coef)

    def gram_times(vector: Array) -> Array:
        return jnp.where(kept, design.rmatvec(weights * design.matvec(jnp.where(kept, vector, 0))), 0)

    d_score, d_squares = push(with_coef_fixed)
    d_coef = lax.custom_linear_solve(gram_times, d_score, solve_gram, symmetric=True)
    return d_coef.T, d_squares


def as_factor(factor: Triangular, design: Design, weights: Array) -> Triangular:
    """`factor`, with the derivative that it has as the triangular factor of BᵀWB."""
    return with_derivative(_factor_rule, factor, design, weights)


def _factor_rule(push: Push, factor: Triangular, _design: Design, _weights: Array) -> Triangular:
    # With K = R⁻¹ on the columns kept, R = KᵀG and KᵀGK = I. So dK = −KU, where U + Uᵀ = Kᵀ dG K and U is triangular.
    def gram(design: Design, weights: Array) -> Array:
        columns = design.dense()
        return inner_products(columns * weights[:, None], columns)

    k = factor.inverse()
    half = einsum("pib,pqb->iqb", k, push(gram))
    ones = jnp.ones(k.shape[:2], k.dtype)
    upper = einsum("iqb,qjb->ijb", half, k) * ((jnp.triu(ones) + jnp.triu(ones, 1)) / 2)[:, :, None]
    return Triangular.of_square(half - einsum("jib,jqb->iqb", upper, factor.square()), factor.band.shape[2])
