"""Descent to the unconstrained optimum, in coordinates that do not depend on the units of the data."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide, eps, matmul
from jaxbasis.solvers import smoothed
from jaxbasis.solvers.chains import update
from jaxbasis.solvers.minibatches import Minibatches
from jaxbasis.solvers.objective import Objective
from jaxbasis.solvers.stepping import Geometry, Point, Search

# An epoch of the default optimiser's minibatches adds up to this many Newton steps. More would only add noise.
_PER_EPOCH = 5


def standardised_search(
    optimizer: Any,
    objective: Objective,
    geometry: Geometry,
    start: Array,
    constant: str | None,
    batches: Minibatches | None,
    tol: float,
) -> Search:
    """The optimiser sees centred columns of unit length, and the loss over the square of the spread."""
    import optax

    columns, weights, factor, spread = objective.columns, geometry.weights, geometry.triangular, geometry.spread
    means = divide(matmul(columns, weights), weights.sum()).at[0].set(0) * float(constant == "first")
    norms = jnp.sqrt((weights[None] * (columns - means[:, None]) ** 2).sum(1) + objective.penalty)
    scales = jnp.where(factor.kept[0], divide(spread, norms), 0)

    def coef_of(theta: Array) -> Array:
        return (scales * theta).at[0].add(-(means * scales * theta).sum())

    def theta_of(coef: Array) -> Array:
        return divide(coef.at[0].add((means * coef).sum()), scales)

    def whitened(gradient: Array) -> Array:
        """R⁻ᵀg, from the gradient in θ."""
        in_coef = divide(gradient, scales)
        return factor.forward((in_coef + means * in_coef[0])[:, None])[:, 0]

    def has_arrived(point: Point, _: Any) -> Array:
        if (optimum := geometry.optimum) is None:
            # With g the gradient in ω, ‖R⁻ᵀg‖ / 2 is the distance of the fitted values from their optimum.
            return ((whitened(point.gradient) / spread) ** 2).sum() <= (2 * tol) ** 2
        apart = matmul(factor.square()[:, :, 0], coef_of(point.at) - optimum.coef) / spread
        as_low = point.loss - objective(optimum.coef) <= tol * spread**2
        return ((apart**2).sum() <= tol**2) | (~optimum.unique & as_low)

    def shortened(step: Array) -> Array:
        if geometry.longest is None:
            return step
        return step * (geometry.longest / jnp.maximum(abs(objective.moves(coef_of(step))).max(), geometry.longest))

    theta = theta_of(start)
    if optimizer is None and batches is not None:
        inverse, per_epoch = factor.inverse()[:, :, 0], batches.per_epoch.astype(theta.dtype)
        # A minibatch's Hessian scatters about the whole by up to 2p / size of it.
        rate = jnp.minimum(0.5 / (1 + 2 * len(theta) / batches.size), _PER_EPOCH / per_epoch)

        def preconditioned(point: Point, state: Any, _: Any, damping: Array) -> tuple[Array, Any]:
            return point.at - damping * rate * theta_of(matmul(inverse, whitened(point.gradient))) / 2, state

        return Search(theta, (), coef_of, preconditioned, has_arrived, retreats="rises")
    if optimizer is None and geometry.optimum is not None:
        state, step = _smoothed_lbfgs(objective, geometry, theta, coef_of, whitened, has_arrived)
        return Search(theta, state, coef_of, step, has_arrived)
    optimizer = optax.with_extra_args_support(optimizer or _exact_lbfgs(len(theta), shortened))

    def scaled(point: Point, state: Any, loss: Callable[[Array], Array], damping: Array) -> tuple[Array, Any]:
        value, gradient = point.loss / spread**2, point.gradient / spread**2
        updates, state = update(optimizer, gradient, state, point.at, value, lambda at: loss(at) / spread**2)
        return point.at + damping * updates, state

    return Search(
        theta, optimizer.init(theta), coef_of, scaled, has_arrived, retreats=None if batches is None else "rises"
    )


def _lbfgs_direction(p: int) -> Any:
    """With a memory of 10, a tensor product stalls."""
    import optax

    inner = optax.scale_by_lbfgs(memory_size=max(10, 4 * p))

    def init(params: Any) -> Any:
        state: Any = inner.init(params)
        # optax makes these of the widest float, whatever the parameters are.
        return state._replace(weights_memory=state.weights_memory.astype(params.dtype))

    return optax.with_extra_args_support(optax.GradientTransformation(init, inner.update))


def _exact_lbfgs(p: int, shortened: Callable[[Array], Array]) -> Any:
    """optax's L-BFGS direction, followed to its minimum, which on a quadratic is known, and otherwise by Newton.

    A search that compares losses could not see the last eight digits.
    """
    import optax

    def follow(direction: Any, state: Any, params: Any = None, *, grad: Array, value_fn: Any, **_: Any) -> Any:
        curvature = (direction * jax.jvp(jax.grad(value_fn), (params,), (direction,))[1]).sum()
        return shortened(-divide((grad * direction).sum(), abs(curvature)) * direction), state

    to_minimum = optax.GradientTransformationExtraArgs(lambda params: optax.EmptyState(), follow)  # pyright: ignore[reportArgumentType]
    return optax.chain(_lbfgs_direction(p), to_minimum)


def _smoothed_lbfgs(
    objective: Objective,
    geometry: Geometry,
    theta: Array,
    coef_of: Callable[[Array], Array],
    whitened: Callable[[Array], Array],
    has_arrived: Callable[[Point, Any], Array],
) -> tuple[Any, Any]:
    """L-BFGS on the `smoothed` loss, which starts afresh each time that h falls. Its first state, and its step."""
    assert geometry.optimum is not None
    lbfgs, unit = _lbfgs_direction(len(theta)), geometry.optimum.unit
    curvature = divide(geometry.information.sum(), objective.weights.sum())

    def step(point: Point, state: Any, *_: Any) -> tuple[Array, Any]:
        (memory, h), (coef, pull_back) = state, jax.vjp(coef_of, point.at)
        seen = smoothed.window(objective, objective.eta(coef), h)
        (gradient,) = pull_back(smoothed.gradient_of(objective, coef, seen.slope))
        direction, memory = update(lbfgs, gradient / geometry.spread**2, memory, point.at)
        t = smoothed.line_search(objective, coef, -coef_of(direction), h, unit, has_arrived(point, state))
        left = smoothed.imbalance(objective, seen, whitened(gradient) * jnp.sqrt(curvature))
        narrower = jnp.where(smoothed.may_narrow(objective, left), smoothed.narrowed(seen, h, unit), h)
        afresh = (narrower < h) | (t * abs(direction).max() <= eps(h) * abs(point.at).max())
        memory = jax.tree.map(lambda new, old: jnp.where(afresh, new, old), lbfgs.init(theta), memory)
        return jnp.where(t > 0, point.at - t * direction, point.at), (memory, narrower)

    return (lbfgs.init(theta), unit), step
