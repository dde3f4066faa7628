"""The loop of a descent, for one dataset: rounds of steps, each followed by a test on all the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import eps
from jaxbasis.solvers.convex import Optimum
from jaxbasis.solvers.minibatches import Minibatches
from jaxbasis.solvers.objective import Objective
from jaxbasis.solvers.solver import Progress
from jaxbasis.solvers.triangular import Triangular

# A loss that has risen by this many times the square of the `spread` is diverging.
_DIVERGED = 1e10
# An optimiser has so many steps to itself before its search reviews them.
_UNAIDED = 1000


class Geometry(NamedTuple):
    """The least-squares problem that resembles an objective, by which steps are scaled and distances measured."""

    factor: Triangular
    """R, where RᵀR is half the Hessian at the optimum."""
    information: Float[Array, " n"]
    """The weights that give it."""
    weights: Float[Array, " n"]
    """The same at the start."""
    origin: Float[Array, " p"]
    """The constant from which the objective's coefficients are measured."""
    spread: Array
    """‖Rω‖ for a move of the fitted values by one SD of y."""
    longest: Array | None = None
    """The most by which the default optimiser may move any η in a step."""
    optimum: Optimum | None = None
    """For a loss that may have kinks, whose gradient does not tell how far off that is."""

    @property
    def triangular(self) -> Triangular:
        """One dataset's factor, as a batch of one."""
        return Triangular(self.factor.band[None])


class Point(NamedTuple):
    at: Array
    loss: Array
    gradient: Array


class Search(NamedTuple):
    """An optimiser at work, in some coordinates."""

    start: Array
    state: Any
    coef_of: Callable[[Array], Array]
    step: Callable[[Point, Any, Callable[[Array], Array], Array], tuple[Array, Any]]
    """From a point, the state, the loss as a function and a damping factor, to the next point and state."""
    has_arrived: Callable[[Point, Any], Array]
    steps_per_round: int = 1
    confirms: bool = False
    """Whether momentum can fool the test, which must then pass twice running."""
    retreats: str | None = None
    """A round that "rises", or that "diverges", is taken back and damped. Otherwise divergence ends the search."""
    review: Callable[[Array, Point, Any], Any] | None = None
    """From the start of a round, its end and the state there, to the state for the next."""


class _State(NamedTuple):
    point: Point
    inner: Any
    steps: Array
    losses: Array | None
    damping: Array
    passed: Array
    arrived: Array
    going: Array


def run(
    search: Search,
    objective: Objective,
    spread: Array,
    batches: Minibatches | None,
    max_steps: int,
    history: bool,
    skip: Array,
) -> tuple[Point, Any, Array, Progress]:
    """Where it ended, the optimiser's state there, whether that is the optimum, and how it went."""

    def loss_of(at: Array, objective: Objective = objective) -> Array:
        return objective(search.coef_of(at))

    def evaluated(at: Array, loss: Callable[[Array], Array] = loss_of) -> Point:
        return Point(at, *jax.value_and_grad(loss)(at))

    def recorded(losses: Array | None, steps: Array, loss: Array) -> Array | None:
        return None if losses is None else losses.at[steps].set(loss)

    def round_of(state: _State) -> tuple[Array, Any, Array, Array | None]:
        if batches is None and search.steps_per_round == 1:
            return *search.step(state.point, state.inner, loss_of, state.damping), state.steps + 1, state.losses

        def step(carried: Any) -> Any:
            at, inner, steps, losses = carried
            loss = loss_of if batches is None else batches.estimate(loss_of, objective, *state.point, steps)
            point = evaluated(at, loss)
            return *search.step(point, inner, loss, state.damping), steps + 1, recorded(losses, steps, point.loss)

        length = search.steps_per_round if batches is None else jnp.maximum(batches.per_epoch, search.steps_per_round)
        end = state.steps + jnp.minimum(length, max_steps - state.steps)
        return loops.while_loop(lambda carried: carried[2] < end, step, (state.point.at, *state[1:4]))

    def advance(state: _State) -> _State:
        at, inner, steps, losses = round_of(state)
        point, damping = evaluated(at), state.damping
        sound = abs(point.loss) < abs(first.loss) + _DIVERGED * spread**2
        if search.retreats == "rises":
            sound &= point.loss <= state.point.loss + 64 * eps(at) * (abs(state.point.loss) + spread**2)
            damping = jnp.where(sound, jnp.minimum(1.25 * damping, 1), damping / 2)
        elif search.retreats:
            damping = jnp.where(sound, damping, damping / 4)
        seen = jnp.where(sound, point.loss, state.point.loss) if search.retreats else point.loss
        point, inner = jax.tree.map(lambda new, old: jnp.where(sound, new, old), (point, inner), state[:2])
        passed = sound & search.has_arrived(point, inner)
        arrived = passed & state.passed if search.confirms else passed
        if search.review is not None:
            reviewed = search.review(state.point.at, point, inner)
            inner = jax.tree.map(
                lambda new, old: jnp.where(sound & ~passed & (steps >= _UNAIDED), new, old), reviewed, inner
            )
        going = damping > eps(at) if search.retreats else sound
        return _State(point, inner, steps, recorded(losses, steps, seen), damping, passed, arrived, going)

    first, steps = evaluated(search.start), jnp.int32(0)
    losses = recorded(jnp.full(max_steps + 1, jnp.nan, spread.dtype) if history else None, steps, first.loss)
    arrived = search.has_arrived(first, search.state)
    state = _State(first, search.state, steps, losses, jnp.ones_like(spread), arrived, arrived, ~skip)
    state = loops.while_loop(lambda state: state.going & ~state.arrived & (state.steps < max_steps), advance, state)
    return state.point, state.inner, state.arrived, Progress(state.steps, state.losses)
