"""Least squares for the responses of a design, by matrix products with R⁻¹, in a short program.

Only traced calls use these solvers. On the host, where kernels need not hold their rare cases, `Cholesky` does as well.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbasis.core import loops
from jaxbasis.core.arrays import anywhere, eps, matmul
from jaxbasis.core.pytree import replace_where, spread
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.design import Design
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.dense_factor import factor_and_inverse
from jaxbasis.solvers.inverse import Inverse, SharedInverse
from jaxbasis.solvers.projection import Projector, project
from jaxbasis.solvers.qr import QR
from jaxbasis.solvers.rounding import cholesky_is_safe, least_norms
from jaxbasis.solvers.solver import Solution
from jaxbasis.solvers.triangular import Triangular

# Each squares the error of Q, which starts below a tenth.
_MOST_STEPS = 5


@dataclass(frozen=True)
class InverseCholesky(Cholesky):
    """For a few responses. One pass fits them all, unless their gaps differ: then each gets a pass with its weights."""

    def factorise(self, design: Design, weights: Array) -> Projector:
        if design.bandwidth < design.size and len(weights) > 1:
            projector = super().factorise(design, weights)
            return projector._replace(inverse=Inverse.of(projector.factor))
        gram = design.square_gram(weights)
        diagonal = jnp.diagonal(gram, axis1=1, axis2=2)
        # A column that is exactly zero is dropped at no risk.
        zero = (diagonal == 0)[:, :, None]
        found = factor_and_inverse(jnp.where(zero & jnp.eye(design.size, dtype=bool), 1, gram))
        factor, inverse = (jnp.where(zero, 0, each) for each in found)
        # With the Gram matrix scaled to a unit diagonal, the longest column of R⁻¹ is about the norm of R⁻¹.
        lengths = matmul(diagonal[:, None], inverse**2)[:, 0]
        floor = 2 * least_norms(design, design.total_weight(weights))
        sound = (jnp.diagonal(factor, axis1=1, axis2=2) > floor) | zero[:, :, 0]
        return Projector(
            Triangular.of_square(jnp.moveaxis(factor, 0, -1), design.bandwidth),
            jnp.zeros(1, gram.dtype),
            condition=jnp.where(sound, lengths, jnp.inf).max(1),
            diagonal=diagonal,
            inverse=Inverse(inverse),
        )

    def minimise(self, design: Design, weights: Array, y: Array, fallback: bool) -> Solution:
        """The design is one, with a row of weights for each response."""
        if (count := len(y)) == 1:
            own, inverse = _one_pass(design, weights, y)
            return own._replace(inverse=SharedInverse(inverse))
        differ = anywhere((weights != weights[:1]).any(1))

        def step(state: Any) -> Any:
            done, own, _ = state
            found = _one_pass(design, weights[done][None], y)
            return done + 1, jax.tree.map(lambda a, b: a.at[done].set(b[done % len(b)]), own, found[0]), found

        found = jax.tree.map(jnp.zeros_like, jax.eval_shape(_one_pass, design, weights[:1], y))
        passes, start = jnp.where(differ, count, 1), (0, spread(found[0], count), found)
        _, own, (last, inverse) = loops.while_loop(lambda state: state[0] < passes, step, start)
        own = jax.tree.map(lambda a, b: jnp.where(differ, a, b), own, last)
        return own._replace(inverse=SharedInverse(inverse, differ))


@traced_once
def _one_pass(design: Design, weights: Array, y: Array) -> tuple[Solution, Inverse]:
    """For all the responses under one row of weights."""

    def solved(projector: Projector) -> Any:
        (coef, squares), done = project(design, weights, y, projector, refine=True), jnp.ones(1, bool)
        return Solution(
            coef, squares, projector.factor, projector.null_tolerance, done, done
        ), projector.inverse or Inverse.of(projector.factor)

    projector = InverseCholesky().factorise(design, weights)
    return replace_where(~projector.settled, lambda: solved(QR().factorise(design, weights)), solved(projector))


@dataclass(frozen=True)
class CholeskyQR(InverseCholesky):
    """For many responses. It makes Q = √W BR⁻¹ orthonormal for the design, so that no response needs refining."""

    def factorise(self, design: Design, weights: Array) -> Projector:
        projector = super().factorise(design, weights)
        assert projector.inverse is not None
        inverse, factor = projector.inverse.matrix, jnp.moveaxis(projector.factor.square(), -1, 0)
        columns, identity = design.dense(), jnp.eye(design.size, dtype=weights.dtype)
        kept, safe = identity * projector.factor.kept[:, None], cholesky_is_safe(projector.condition, "orthonormalised")

        def step(state: Any) -> Any:
            steps, _, factor, inverse, q = state
            # QᵀQ is I + U + Uᵀ for a small triangular U, and so its own factor is I + U to first order.
            upper = jnp.triu(matmul(q * weights[:, None], q.mT) - kept) * (1 - identity / 2)
            # The inverse of I − U, to second order.
            grown = identity + upper + matmul(upper, upper)
            rough = safe & ~((upper**2).sum((1, 2)) < eps(q))
            return (
                steps + 1,
                rough,
                matmul(grown, factor),
                *(matmul(*pair) for pair in ((inverse, identity - upper), ((identity - upper).mT, q))),
            )

        start = (
            0,
            jnp.ones_like(safe),
            factor,
            inverse,
            matmul(inverse.mT, columns[0] if len(columns) == 1 else columns),
        )
        _, rough, factor, inverse, q = loops.while_loop(
            lambda state: anywhere(state[1]) & (state[0] < _MOST_STEPS), step, start
        )
        return Projector(
            Triangular.of_square(jnp.moveaxis(factor, 0, -1), design.bandwidth),
            projector.null_tolerance,
            q * weights[:, None],
            condition=jnp.where(safe & ~rough, 1, jnp.inf).astype(q.dtype),
            inverse=Inverse(inverse),
        )
