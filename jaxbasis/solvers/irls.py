"""Iteratively reweighted least squares, and the derivative of where it ends."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, eps, if_any
from jaxbasis.core.loops import until_done
from jaxbasis.core.platform import platform
from jaxbasis.core.pytree import choose, replace_where, spread, take_datasets
from jaxbasis.designs.design import Design
from jaxbasis.designs.penalised import with_penalty
from jaxbasis.solvers import implicit
from jaxbasis.solvers.cholesky import Unrefined
from jaxbasis.solvers.elimination import solve_equilibrated

# A step is too short to matter once it moves no η by this many of the problem's units.
_ARRIVED = {"float64": 1e-4, "float32": 3e-3}
# Where a log-likelihood's third derivative is within its second, a step that moves no η by over 1 always gains.
_SAFE_STEP, _LONGEST_STEP = 1, 10
# That holds for the default links. With others, any step longer than this must be seen to gain.
_SHORT_STEP = 0.01
# Fisher scoring converges linearly, where Newton's method doubles its digits, so its last step is this much shorter.
_FISHER = {"float64": 1e-3, "float32": 0.1}
# The likelihood is at its limit if long steps keep gaining less than this much deviance.
_NO_GAIN = {"float64": 1e-8, "float32": 1e-3}
# Newton's method needs far fewer steps than the first to reach a maximum, and than the second to reach a limit.
# Reweighting without a loss may need the third.
_PATIENCE, _TO_A_LIMIT, _MOST_STEPS = 40, 100, 300


class Observations(NamedTuple):
    """A problem's data. Every array is finite, and a row that is left out has weight 0."""

    design: Design
    y: Float[Array, "batch n"]
    weights: Float[Array, "batch n"]
    offset: Float[Array, "batch n"] | None
    penalty: Float[Array, "batch p"] | None
    """The diagonal of S."""
    nuisance: Float[Array, "batch 1"]
    """θ, a precision or a scale, as the family says."""
    side: Float[Array, "batch n"] | None = None
    """Which way η can go for ever and improve each row, or 0. With it, IRLS follows a likelihood to its limit."""
    counts: Float[Array, "batch n"] | None = None
    unused: Float[Array, "1 1"] | None = None
    """The η of the rows that are left out, where 0 is not valid."""
    dropped: Bool[Array, "batch p"] | None = None
    """The columns that are collinear, which Newton's method must hold still."""

    def eta(self, coef: Float[Array, "batch p"]) -> Float[Array, "batch n"]:
        return self.with_offset(self.design.matvec(coef.T))

    def with_offset(self, linear: Array) -> Float[Array, "batch n"]:
        eta = linear if self.offset is None else linear + self.offset
        return jnp.where(self.weights > 0, eta, 0 if self.unused is None else self.unused)


class Working(NamedTuple):
    """The least-squares problem that stands for the real one near some η."""

    score: Float[Array, "batch n"]
    """The weights times the residuals."""
    weights: Float[Array, "batch n"]
    unit: Any = 1
    """What moves of η are measured in."""
    observed: Float[Array, "batch n"] | None = None
    """If the weights are Fisher's: those of Newton's method, which may be negative."""


Linearise = Callable[[Observations, Array], Working]


class _State(NamedTuple):
    coef: Float[Array, "batch p"]
    step: Float[Array, "batch p"]
    length: Array
    """The most by which the step moves any η."""
    taken: Array
    idle_steps: Array
    arrived: Array
    loss: Array | None = None
    """On an accelerator: that of `coef`, which spares a sync at each step."""


def block_size(coef: Float[Array, "batch p"], n: int) -> int:
    """How many datasets take a step together. A factorisation costs about as much as p² observations."""
    return loops.block_of(len(coef), max(n, 2 * coef.shape[1] ** 2))


def usual_weight(data: Observations, information: Array) -> Float[Array, " batch"]:
    """The most information in a row that has no `side`, or if there is none, the greatest weight."""
    inner = jnp.where(data.side == 0, information, 0).max(1)
    return jnp.where(inner > 0, inner, data.weights.max(1))


def iterate(
    linearise: Linearise,
    data: Observations,
    coef: Array,
    skip: Array,
    fallback: bool,
    loss: Any = None,
    default_link: bool = True,
) -> tuple[Float[Array, "batch p"], Bool[Array, " batch"]]:
    """From `coef` to where Bᵀ score = Sω, and whether it got there. Each solve is for a step, so errors do not stay.

    `loss(data, eta)` is what a long step must lower, if there is such a thing. Otherwise the step is halved.
    """
    count, name = len(coef), coef.dtype.name

    def advance(index: Any, state: _State) -> _State:
        own, trial = take_datasets(data, index), state.coef + state.step
        working = linearise(own, eta := own.eta(trial))
        weights, (step, closeness) = working.weights, _step(own, working, trial, fallback)
        # With the very test that η has, XLA would store it between the two.
        moves = jnp.where(own.weights != 0, own.design.matvec(step.T), 0)
        length = (abs(moves) / working.unit).max(1)
        arrived, taken = length < _ARRIVED[name] * closeness, state.taken + 1
        moved = state._replace(coef=choose(arrived, trial + step, trial), step=step, taken=taken, arrived=arrived)
        if loss is None:
            # A scale that is a median can send the steps round in a circle, which shorter ones leave.
            return moved._replace(step=jnp.where(taken[:, None] > _PATIENCE, step / 2, step))
        gain, heaviest = (weights * moves**2).sum(1), own.weights.max(1)
        if own.side is None:
            idle, against = (gain < _NO_GAIN[name] * heaviest) & (length > 0.2) & default_link, length
        else:
            idle = gain < _NO_GAIN[name] * jnp.minimum(heaviest, usual_weight(own, weights))
            idle &= jnp.where(own.side == 0, abs(moves), 0).max(1) < _ARRIVED[name]
            # A row may go towards its limit as fast as it likes, and come back from far out as fast as it went.
            against = jnp.where(own.side * moves > 0, 0, abs(moves) / jnp.maximum(own.side * eta / _LONGEST_STEP, 1))
            against = against.max(1)
        # Where every long step is checked, each that gains allows a longer one.
        longest = _LONGEST_STEP if default_link else jnp.maximum(_LONGEST_STEP, 4 * state.length)
        cut = longest / jnp.maximum(against, longest)
        idle_steps = jnp.where(idle, state.idle_steps + 1, 0)
        moved = moved._replace(step=step * cut[:, None], length=length * cut, idle_steps=idle_steps)
        safe = state.length <= (_SAFE_STEP if default_link else _SHORT_STEP)
        halved = state._replace(step=state.step / 2, length=state.length / 2, taken=jnp.where(safe, _MOST_STEPS, taken))

        def penalised_loss(coef: Array, eta: Array) -> Array:
            return loss(own, eta) + (0 if own.penalty is None else (own.penalty * coef**2).sum(1) / 2)

        def gains(before: Array, after: Array) -> Array:
            return safe | (after <= before * (1 + 4 * eps(before)))

        def both_losses() -> Array:
            return loops.map(lambda coef: penalised_loss(coef, own.eta(coef)), jnp.stack([state.coef, trial]))

        if state.loss is None:
            accepted = if_any(~safe, lambda: gains(*both_losses()), lambda: safe)
        else:
            moved = moved._replace(loss=(after := penalised_loss(trial, eta)))
            accepted = gains(state.loss, after)
        return choose(accepted & jnp.isfinite(length), moved, halved)

    def going(state: _State) -> Array:
        most = _MOST_STEPS if loss is None else _PATIENCE if data.side is None and default_link else _TO_A_LIMIT
        return ~skip & ~state.arrived & (state.idle_steps < 3) & (state.taken < most)

    zero, none = jnp.zeros(count, coef.dtype), jnp.zeros(count, jnp.int32)
    state = _State(coef, jnp.zeros_like(coef), zero, none, none, none > 0)
    state = state._replace(loss=zero) if loss is not None and platform().is_accelerator else state
    state = until_done(advance, going, state, block_size(coef, data.y.shape[1]))
    return state.coef, state.arrived | ((state.idle_steps >= 3) & (data.side is not None))


def _step(data: Observations, working: Working, coef: Array, fallback: bool) -> tuple[Array, Array | int]:
    """Newton's wherever the Hessian is safely positive, and otherwise Fisher's. Also how short a last step must be."""

    def scoring() -> Array:
        residuals = divide(working.score, working.weights)
        return (
            Unrefined()
            .minimise(*with_penalty(data.design, working.weights, residuals, data.penalty, -coef), fallback)
            .coef
        )

    if working.observed is None or data.dropped is None:
        return scoring(), 1
    # A row can have a score and no curvature.
    observed = jnp.where(abs(working.observed) > 1e-6 * working.weights, working.observed, 1e-6 * working.weights)
    problem = data.design, observed, working.score / jnp.where(observed == 0, 1, observed)
    penalty = jnp.where(
        data.dropped, working.weights.sum(1, keepdims=True), 0 if data.penalty is None else data.penalty
    )
    newton = Unrefined().minimise(*with_penalty(*problem, penalty, jnp.where(data.dropped, 0, -coef)), False)
    step = replace_where(~newton.settled, scoring, newton.coef)
    return step, jnp.where(newton.settled, 1, _FISHER[coef.dtype.name])


def as_root(linearise: Linearise, data: Observations, coef: Array, kept: Bool[Array, "batch p"]) -> Array:
    """`coef`, with the derivative that follows from Bᵀ score − Sω staying 0."""

    def gradient(coef: Float[Array, "p batch"], data: Observations) -> Float[Array, "p batch"]:
        pull = data.design.rmatvec(linearise(data, data.eta(coef.T)).score)
        return -pull if data.penalty is None else data.penalty.T * coef - pull

    return implicit.as_root(gradient, coef.T, spread(kept, len(coef)).T, data, solve=solve_equilibrated).T
