"""Gradient descent with optax: for constraints and regularisers, for minibatches, and as a check on the closed form."""

import numbers
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.bases import arguments
from jaxbasis.solvers.chains import Chain
from jaxbasis.solvers.constrained import Constrained, Textbook
from jaxbasis.solvers.minibatches import Minibatches
from jaxbasis.solvers.objective import Objective
from jaxbasis.solvers.solver import Progress, Solver
from jaxbasis.solvers.standardised import standardised_search
from jaxbasis.solvers.stepping import Geometry, Point, Search, run

# A hundredth, and in float32 a tenth, of what `cross_check` allows.
_DEFAULT_TOL = {"float64": 1e-8, "float32": 1e-4}


@dataclass(frozen=True)
class Descent(Solver):
    """Minimises Σ w (y − Bω)², a deviance or a `Loss` with optax, in-graph, each dataset stopping by its own test.

    An optimiser that only goes downhill sees centred columns of unit length and a scaled loss, so its settings do not
    depend on the units of the data. One that projects, decays or masks the coefficients acts on `Fit.coef`.

    Args:
        optimizer: any optax optimiser. By default L-BFGS with an exact line search, or for minibatches preconditioned
            SVRG. Each new one is traced afresh.
        max_steps: by default 1,000 + 20p for L-BFGS, or 1,000 + 200p for a `Loss`. Otherwise 20,000, and for
            minibatches 100 epochs more.
        tol: stop when the fitted values are within this many SDs of y of their optimum: 1e-8, or 1e-4 in float32.
        history: whether to keep the loss at each step, as `Fit.loss_history`.
        init: where to start: a `Fit`, or `(..., p)` coefficients like its `coef`. By default, at the best constant.
        batch_size: how many rows each step draws. By default it takes all.
        seed: of those draws.
    """

    optimizer: Any = None
    max_steps: int | None = None
    tol: float | None = None
    history: bool = False
    init: Any = None
    batch_size: int | None = None
    seed: int = 0

    closed_form: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_settings(self.optimizer, self.max_steps, self.tol)
        if self.batch_size is not None:
            arguments.count("batch_size", self.batch_size, 1)
        arguments.count("seed", self.seed, 0)
        if self.init is not None:
            object.__setattr__(self, "init", _as_coefficients(self.init))

    @property
    def recorded(self) -> int:
        return (self.max_steps or 0) if self.history else 0

    def descend(
        self, objective: Objective, geometry: Geometry, start: Array, constant: str | None, skip: Array
    ) -> tuple[Array, Array, Progress]:
        """One dataset's working coefficients, whether they are the optimum, and how it went."""
        # With no spread, the constant fits exactly.
        flat, batches = geometry.spread == 0, self._batches(objective, geometry)
        geometry = geometry._replace(spread=jnp.where(flat, 1, geometry.spread))
        start = jnp.where(flat, 0, start - geometry.origin)
        search = standardised_search(self.optimizer, objective, geometry, start, constant, batches, self._tol(start))
        point, _, arrived, progress = self._run(search, objective, geometry, batches, skip | flat)
        return geometry.origin + search.coef_of(point.at), arrived | flat, progress

    def descend_under(
        self, chain: Chain, objective: Objective, geometry: Geometry, textbook: Textbook, skip: Array
    ) -> tuple[Array, Array, Array, Progress]:
        """The same for the coefficients that users read, which have a derivative. Also whether that holds."""
        fixed, geometry, fixed_textbook = lax.stop_gradient((objective, geometry, textbook))
        size = jnp.sqrt(geometry.information.sum()) * abs(geometry.origin).max()
        geometry = geometry._replace(
            spread=jnp.where(geometry.spread > 0, geometry.spread, size + (size == 0).astype(size.dtype))
        )
        problem = Constrained.of(chain, fixed, geometry, fixed_textbook, self._tol(size))
        batches = self._batches(fixed, geometry)
        point, state, arrived, progress = self._run(problem.search(), fixed, geometry, batches, skip)
        return *problem.differentiable(point, state, objective, textbook), arrived, progress

    def _tol(self, like: Array) -> float:
        return self.tol or _DEFAULT_TOL[like.dtype.name]

    def _batches(self, objective: Objective, geometry: Geometry) -> Minibatches | None:
        if self.batch_size is None or self.batch_size >= len(objective.y):
            return None
        leverages = geometry.information * geometry.triangular.leverages(objective.columns[None])[0]
        return Minibatches.of(self.batch_size, self.seed, objective.weights > 0, leverages)

    def _run(
        self, search: Search, objective: Objective, geometry: Geometry, batches: Minibatches | None, skip: Array
    ) -> tuple[Point, Any, Array, Progress]:
        p, n = objective.columns.shape
        if batches is not None:
            most = min(20_000 + 100 * n // batches.size, 2**30)
        else:
            most = 20_000 if self.optimizer is not None else 1000 + (20 if geometry.optimum is None else 200) * p
        return run(search, objective, geometry.spread, batches, self.max_steps or most, self.history, skip)


def _as_coefficients(init: Any) -> Any:
    """An array with labels keeps them, for a cube."""
    init = getattr(init, "coef", init)
    try:
        coef = init if hasattr(init, "dims") else arguments.floats("init", init)
    except (TypeError, ValueError) as error:
        raise TypeError(f"init must be a Fit or its coefficients, not a {type(init).__name__}.") from error
    if not coef.ndim:
        raise ValueError("init must have a coefficient for each column on its last axis, but is a scalar.")
    return coef


def check_settings(optimizer: Any, max_steps: Any, tol: Any) -> None:
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be an optax optimiser, such as optax.adam(0.01), not {optimizer!r}.")
    if max_steps is not None:
        arguments.count("max_steps", max_steps, 1)
    if tol is not None and not (isinstance(tol, numbers.Real) and float(tol) > 0):
        raise ValueError(f"tol must be a positive number, not {tol!r}.")
