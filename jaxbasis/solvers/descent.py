"""Least squares by gradient descent with optax: a check on the closed form that shares none of its arithmetic."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbasis.bases import arguments
from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, eps, matmul, root
from jaxbasis.core.pytree import per_dataset
from jaxbasis.core.tracing import as_written
from jaxbasis.designs.design import Design
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.projection import centred, squares_of
from jaxbasis.solvers.solver import Progress, Solution, Solver
from jaxbasis.solvers.triangular import Triangular

# A hundredth, and in float32 a tenth, of what `cross_check` allows.
_DEFAULT_TOL = {"float64": 1e-8, "float32": 1e-4}
# The scaled loss starts at 1. An optimiser that takes it past this is diverging.
_DIVERGED = 1e10


@dataclass(frozen=True)
class Descent(Solver):
    """Minimises Σ w (y − Bω)², or a deviance, with an optax optimiser, in-graph, each dataset stopping by its own test.

    The optimiser sees centred columns of unit length and a loss that starts at 1, so its settings do not depend on
    the units of the data. No step uses the Cholesky factor. That only says which columns are dropped, and how far the
    fitted values still are from their optimum.

    Args:
        optimizer: any optax optimiser. By default L-BFGS with an exact line search. Each new one is traced afresh.
        max_steps: by default 1,000 + 20p for L-BFGS, and 20,000 for an optimiser that is given.
        tol: stop when the fitted values are within this many SDs of y of their optimum: 1e-8, or 1e-4 in float32.
        history: whether to keep the loss at each step, as `Fit.loss_history`.
    """

    optimizer: Any = None
    max_steps: int | None = None
    tol: float | None = None
    history: bool = False

    closed_form: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_settings(self.optimizer, self.max_steps, self.tol)

    @property
    def recorded(self) -> int:
        return (self.max_steps or 0) if self.history else 0

    def minimise(self, design: Design, weights: Array, y: Array, fallback: bool) -> Solution:
        closed = Cholesky().minimise(design, weights, y, fallback=True)
        level, left = centred(design, weights, y)
        # Where y varies by rounding alone, there is nothing to descend to.
        flat = (weights * left**2).sum(1) <= (eps(y) * level) ** 2 * design.total_weight(weights)

        def rss(fitted: Array, y: Array, weights: Array) -> Array:
            return (weights * (y - fitted) ** 2).sum()

        arguments = jnp.where(flat[:, None], 0, left), weights
        coef, converged, progress = self.descend(design, weights, closed.factor, level, rss, arguments)
        squares = squares_of(design, weights, y, coef.T)
        return closed._replace(coef=coef, squares=squares, converged=converged, progress=progress)

    def descend(
        self,
        design: Design,
        weights: Array,
        factor: Triangular,
        level: Array,
        loss: Callable[..., Array],
        arguments: Any,
        longest: Array | None = None,
    ) -> tuple[Array, Array, Progress]:
        """From the constant `level`, minimise each dataset's `loss(Bω − level, *arguments)`, a sum like the rss.

        `weights` scale the columns. The default optimiser moves no fitted value by more than `longest` in a step.
        """

        def one(
            columns: Array, ones: Array, weights: Array, factor: Triangular, level: Array, arguments: Any, longest: Any
        ) -> Any:
            return self._descend(
                columns,
                ones,
                design.constant,
                weights,
                Triangular(factor.band[None]),
                level,
                lambda f: loss(f, *arguments),
                longest,
            )

        return per_dataset(one, design.dense(), design.ones(weights), weights, factor, level, arguments, longest)

    def _descend(
        self,
        columns: Array,
        ones: Array,
        constant: str | None,
        weights: Array,
        factor: Triangular,
        level: Array,
        loss_at: Callable[[Array], Array],
        longest: Array | None,
    ) -> tuple[Array, Array, Progress]:
        import optax

        p, total, dtype = len(columns), (weights * ones).sum(), weights.dtype
        spread = root(loss_at(jnp.zeros_like(weights)))
        means = divide(matmul(columns, weights * ones), total).at[0].set(0) * (constant == "first")
        norms = jnp.sqrt((weights[None] * (columns - means[:, None] * ones[None]) ** 2).sum(1))
        scales = jnp.where(factor.kept[0], divide(1, norms), 0)

        def coef_of(theta: Array) -> Array:
            return (scales * theta).at[0].add(-(means * scales * theta).sum())

        def loss_of(coef: Array) -> Array:
            return divide(loss_at(spread * matmul(coef, columns)), spread**2)

        def evaluate(theta: Array) -> tuple[Array, Array, Array]:
            coef, pull_back = jax.vjp(coef_of, theta)
            loss, gradient = jax.value_and_grad(loss_of)(coef)
            # With g the gradient in ω, ‖R⁻ᵀg‖ / 2 is the distance of the fitted values from their optimum.
            distance = jnp.sqrt((factor.forward(gradient[:, None]) ** 2).sum()) / 2
            return loss, pull_back(gradient)[0], distance <= tol

        def shortened(step: Array) -> Array:
            if longest is None:
                return step
            length = spread * jnp.where(weights * ones > 0, abs(matmul(coef_of(step), columns)), 0).max()
            return step * (longest / jnp.maximum(length, longest))

        optimizer = optax.with_extra_args_support(self.optimizer or _exact_lbfgs(p, shortened))
        max_steps = self.max_steps or (1000 + 20 * p if self.optimizer is None else 20_000)
        tol, flat = self.tol or _DEFAULT_TOL[dtype.name], spread == 0

        def step(state: Any) -> Any:
            theta, inner, (loss, gradient, _), steps, losses, _ = state
            updates, inner = as_written(optimizer.update)(
                gradient, inner, theta, value=loss, grad=gradient, value_fn=lambda theta: loss_of(coef_of(theta))
            )
            moved = theta + updates
            seen = evaluate(moved)
            sane = seen[0] < _DIVERGED
            losses = None if losses is None else losses.at[steps + 1].set(seen[0])
            return jnp.where(sane, moved, theta), inner, seen, steps + 1, losses, sane

        theta = jnp.zeros(p, dtype)
        first = evaluate(theta)
        losses = jnp.full(max_steps + 1, jnp.nan, dtype).at[0].set(first[0]) if self.history else None
        theta, _, (_, _, converged), steps, losses, _ = loops.while_loop(
            lambda state: ~state[2][2] & (state[3] < max_steps) & state[5],
            step,
            (theta, optimizer.init(theta), first, jnp.int32(0), losses, ~flat),
        )
        unit = jnp.ones_like(theta) if constant == "sum" else jnp.zeros_like(theta).at[0].set(1)
        progress = Progress(steps, None if losses is None else losses * spread**2)
        return spread * coef_of(theta) + level * unit, converged | flat, progress


def _exact_lbfgs(p: int, shortened: Callable[[Array], Array]) -> Any:
    """optax's L-BFGS direction, followed to its minimum, which on a quadratic is known, and otherwise by Newton.

    A search that compares losses could not see the last eight digits. With a memory of 10, a tensor product stalls.
    """
    import optax

    def update(direction: Any, state: Any, params: Any = None, *, grad: Array, value_fn: Any, **_: Any) -> Any:
        curvature = (direction * jax.jvp(jax.grad(value_fn), (params,), (direction,))[1]).sum()
        return shortened(-divide((grad * direction).sum(), abs(curvature)) * direction), state

    to_minimum = optax.GradientTransformationExtraArgs(lambda params: optax.EmptyState(), update)  # pyright: ignore[reportArgumentType]
    return optax.chain(optax.scale_by_lbfgs(memory_size=max(10, 4 * p)), to_minimum)


def check_settings(optimizer: Any, max_steps: Any, tol: Any) -> None:
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be an optax optimiser, such as optax.adam(0.01), not {optimizer!r}.")
    if max_steps is not None:
        arguments.count("max_steps", max_steps, 1)
    if tol is not None and not (isinstance(tol, numbers.Real) and float(tol) > 0):
        raise ValueError(f"tol must be a positive number, not {tol!r}.")
