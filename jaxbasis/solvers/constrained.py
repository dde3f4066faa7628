"""Descent on the coefficients β that users read, under a `Chain` that constrains or regularises them.

It ends where some update u(β, g) is 0, with g the gradient. For a projection Π that is Π(β − tg) − β, and otherwise it
is the chain's own. With A = ∂u/∂g, C = ∂u/∂β and H the Hessian, that end is (C + AH)⁻¹u away, and moves by
−(C + AH)⁻¹A dg.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import eps, matmul
from jaxbasis.core.rules import Push, with_derivative
from jaxbasis.solvers.chains import Chain, moved, update
from jaxbasis.solvers.elimination import invert
from jaxbasis.solvers.objective import Objective
from jaxbasis.solvers.stepping import Geometry, Point, Search

# The test costs about p steps. Between two that confirm each other, momentum must have time to turn.
_PROJECTED_ROUND, _REGULARISED_ROUND = 10, 50
# The share of a first step under which a round has stalled.
_STALLED = 0.1


class Textbook(NamedTuple):
    """How β gives the coefficients of an objective."""

    to_working: Float[Array, "p p"]
    origin: Float[Array, " p"]
    start: Float[Array, " p"]
    held: Bool[Array, " p"]
    """Those that are dropped or frozen, and stay at the start."""

    def coef_of(self, beta: Array) -> Array:
        return matmul(self.to_working, beta) - self.origin

    def gradient(self, objective: Objective, beta: Array) -> Array:
        return jnp.where(self.held, 0, jax.grad(lambda beta: objective(self.coef_of(beta)))(beta))


class Constrained(NamedTuple):
    chain: Chain
    objective: Objective
    textbook: Textbook
    root: Float[Array, "p p"]
    """R for β, in units of the spread."""
    scales: Float[Array, " p"]
    """Units of β in which no curvature of the scaled loss is above 2."""
    spread: Array
    tol: float

    @classmethod
    def of(cls, chain: Chain, objective: Objective, geometry: Geometry, textbook: Textbook, tol: float) -> Any:
        root = matmul(geometry.triangular.square()[:, :, 0], textbook.to_working) / geometry.spread
        norms = jnp.sqrt((root**2).sum(0))
        # Only a projection of each coefficient by itself is the same whatever their units.
        scales = 1 / jnp.where((norms > 0) & chain.separable, norms, jnp.where(norms.max() > 0, norms.max(), 1))
        scaled = root * scales[None]
        scales /= jnp.sqrt(jnp.maximum(abs(matmul(scaled.T, scaled)).sum(1).max(), 1))
        return cls(chain, objective, textbook, root, scales, geometry.spread, tol)

    def search(self) -> Search:
        optimizer, start, coef_of = self.chain.optimizer, self.textbook.start, self.textbook.coef_of
        if not self.chain.projects:
            step, length = self._regularised_step, _REGULARISED_ROUND
            search = Search(
                start, (optimizer.init(start), jnp.ones_like(start)), coef_of, step, self._has_arrived, length
            )
            return search._replace(confirms=True, retreats="diverges", review=self._review)
        start = self._projected(start)
        state = optimizer.init(start / self.scales if self.chain.cone else start)
        return Search(start, state, coef_of, self._projected_step, self._has_arrived, _PROJECTED_ROUND)

    def _projected(self, beta: Array) -> Array:
        return jnp.where(self.textbook.held, self.textbook.start, moved(self.chain.optimizer, beta))

    def _projected_gradient_step(self, beta: Array, gradient: Array) -> Array:
        return moved(self.chain.optimizer, beta - (self.scales / self.spread) ** 2 * gradient / 2) - beta

    def _projected_step(self, point: Point, state: Any, loss: Callable[[Array], Array], _: Array) -> tuple[Array, Any]:
        """The optimiser gets the projected gradient. With the whole one, Adam's fixed point would be no optimum."""
        beta, scales, whole = point.at, self.scales, jnp.where(self.textbook.held, 0, point.gradient)
        # Updates are taken in units of `stride`. The chain clips them at its own bounds, so they must not shrink after.
        stride = scales if self.chain.cone else jnp.maximum(scales, 1)
        seen, gradient = beta / scales if self.chain.cone else beta, -2 * self._projected_gradient_step(beta, whole)
        unit = self.spread**2 * (stride / scales).max() ** 2

        def value_fn(at: Array) -> Array:
            # What the projection took from the gradient is a Lagrange multiplier.
            multiplier = gradient * (self.spread / scales) ** 2 - whole
            return (loss(beta + stride * (at - seen)) + (multiplier * stride * (at - seen)).sum()) / unit

        updates, state = update(self.chain.optimizer, gradient / stride, state, seen, point.loss / unit, value_fn)
        return self._projected(beta + stride * updates), state

    def _regularised_step(self, point: Point, state: Any, loss: Any, damping: Any) -> tuple[Array, Any]:
        """The state is the optimiser's, and the share of its update that each coefficient takes."""
        (inner, shares), gradient = state, jnp.where(self.textbook.held, 0, point.gradient)
        updates, inner = update(self.chain.optimizer, gradient, inner, point.at, point.loss, loss)
        return point.at + damping * shares * jnp.where(self.textbook.held, 0, updates), (inner, shares)

    def _review(self, before: Array, point: Point, state: Any) -> Any:
        """Begin afresh, with shorter steps, once a whole round goes less far than a fresh optimiser's first step.

        AdamW weighs its decay against a long memory of gradients, and nears its end only as fast as that fades.
        """
        (inner, shares), fresh = state, self.chain.optimizer.init(before)
        first = abs(self._regularised_step(point, (fresh, shares), None, 1)[0] - point.at)
        went = abs(point.at - before)
        stalled = self._distance(went) < _STALLED * self._distance(first)
        shares = jnp.where(stalled & (went < first), shares / 4, shares)
        shares = jnp.where(went > first / _STALLED, jnp.minimum(2 * shares, 1), shares)
        return jax.tree.map(lambda new, old: jnp.where(stalled, new, old), fresh, inner), shares

    def _update(self, state: Any) -> Callable[[Array, Array], Array]:
        if self.chain.projects:
            return self._projected_gradient_step
        return lambda beta, gradient: update(self.chain.optimizer, gradient, state[0], beta)[0]

    def _jacobians(self, beta: Array, gradient: Array, state: Any) -> tuple[Array, Array]:
        """C and A."""
        by_beta, by_gradient = jax.jacfwd(self._update(state), (0, 1))(beta, gradient)
        held = self.textbook.held[:, None]
        return jnp.where(held, -jnp.eye(len(beta), dtype=beta.dtype), by_beta), jnp.where(held, 0, by_gradient)

    def _inverse(self, beta: Array, by_beta: Array, by_gradient: Array) -> Array:
        """(C + AH)⁻¹. Where the loss is straight, it is huge."""
        hessian = jax.jacfwd(self.textbook.gradient, 1)(self.objective, beta)
        hessian += eps(beta) * self.spread**2 * matmul(self.root.T, self.root)
        scales = self.scales
        inverse = invert((by_beta + matmul(by_gradient, hessian)) * scales[None] / scales[:, None])
        return inverse * scales[:, None] / scales[None]

    def _distance(self, change: Array) -> Array:
        return jnp.sqrt((matmul(self.root, change) ** 2).sum())

    def _has_arrived(self, point: Point, state: Any) -> Array:
        beta, gradient = point.at, jnp.where(self.textbook.held, 0, point.gradient)
        by_beta, by_gradient = self._jacobians(beta, gradient, state)
        left = self._update(state)(beta, gradient)
        # A projection may want to move a coefficient that is held, and the point is then not feasible.
        left = left if self.chain.projects else jnp.where(self.textbook.held, 0, left)
        feasible = ~(self.textbook.held & (abs(left) > self.tol * self.scales)).any()
        near = self._distance(matmul(self._inverse(beta, by_beta, by_gradient), left)) <= self.tol
        if self.chain.projects:
            return near & feasible
        # Unless A is symmetric, the chain projects in one metric and steps in another, and its end is no optimum.
        return near & (abs(by_gradient - by_gradient.T).max() <= eps(beta) ** 0.5 * abs(by_gradient).max())

    def differentiable(self, point: Point, state: Any, objective: Objective, textbook: Textbook) -> tuple[Array, Array]:
        """β with its derivative in what makes this `objective` and `textbook`, and whether that derivative holds."""
        beta, gradient = point.at, jnp.where(self.textbook.held, 0, point.gradient)
        jacobians = by_beta, by_gradient = self._jacobians(beta, gradient, state)
        inverse = self._inverse(beta, *jacobians)
        holds = jnp.isfinite(inverse).all()
        if self.chain.projects:
            # Once more, which lands exactly on a bound that rounding had missed.
            beta = self._projected(beta)
        else:
            # The state moves with the data too. That changes nothing if the end is where Cβ + Ag = 0, as under a ridge.
            linear = jnp.where((by_gradient != 0).any(1), matmul(by_beta, beta) + matmul(by_gradient, gradient), 0)
            holds &= self._distance(matmul(inverse, linear)) <= 100 * self.tol
        chain, tol = self.chain, self.tol

        def rule(push: Push, beta: Array, objective: Objective, textbook: Textbook, fixed: Any) -> Array:
            holds, jacobians, root, scales, spread = fixed
            own = Constrained(chain, objective, textbook, root, scales, spread, tol)
            if chain.projects:
                jacobians = own._jacobians(beta, textbook.gradient(objective, beta), None)
            inverse, by_gradient = (
                jnp.where(holds, each, 0) for each in (own._inverse(beta, *jacobians), jacobians[1])
            )
            d_gradient, d_start = push(
                lambda objective, textbook, _: (textbook.gradient(objective, beta), textbook.start)
            )
            return -matmul(inverse, matmul(by_gradient, d_gradient) + jnp.where(textbook.held, d_start, 0))

        fixed = lax.stop_gradient((holds, jacobians, self.root, self.scales, self.spread))
        return with_derivative(rule, beta, objective, textbook, fixed), holds
