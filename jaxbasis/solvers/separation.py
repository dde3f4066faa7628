"""Separation: a direction in which the coefficients can go on for ever, and only improve the likelihood.

It moves only rows whose y is at an end of its range, such as counts of 0, and each of those towards that end. IRLS
follows it until those rows have no information left.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import divide, if_any, root
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.penalised import with_penalty
from jaxbasis.solvers.cholesky import Unrefined
from jaxbasis.solvers.irls import Observations, Working, usual_weight
from jaxbasis.solvers.triangular import Triangular, times_transpose

# A row may have reached its limit if it has less than this much deviance to lose.
_VANISHED = {"float64": 1e-6, "float32": 1e-4}
# Such a row gets this share of a usual row's weight: enough for a factor of full rank, and too little to move an error.
_RESIDUAL = {"float64": 1e-8, "float32": 1e-5}


class Separation(NamedTuple):
    rows: Bool[Array, "batch n"]
    """Those that are fitted exactly in the limit."""
    weight: Float[Array, "batch 1"]
    """What stands in for their information."""
    recession: Float[Array, "batch p"]
    """A direction of recession, of length 1 under that information. It is 0 where the likelihood has a maximum."""

    @property
    def found(self) -> Bool[Array, " batch"]:
        return self.rows.any(1)


def no_separation(data: Observations) -> Separation:
    zeros = jnp.zeros((len(data.y), data.design.size), data.y.dtype)
    return Separation(jnp.zeros(data.y.shape, bool), zeros[:, :1], zeros)


def find_separation(data: Observations, working: Working) -> Separation:
    """At the end of IRLS."""
    return _find(*lax.stop_gradient((data, working.score, working.weights)))


@traced_once
def _find(data: Observations, score: Array, information: Array) -> Separation:
    assert data.side is not None
    name, side, usual = score.dtype.name, data.side, usual_weight(data, information)[:, None]
    least = _VANISHED[name] * jnp.minimum(usual, data.weights.max(1, keepdims=True))
    faint, weight = (side != 0) & (data.weights > 0) & (abs(score) < least), _RESIDUAL[name] * usual

    def probe() -> Separation:
        # Pull the faint rows outwards, by uneven amounts so that every free direction moves. The other rows hold still.
        pull = side * (1.5 + jnp.sin(jnp.arange(side.shape[1], dtype=side.dtype))[None] / 2)
        weights = jnp.where(faint, weight, information)
        problem = data.design, weights, jnp.where(faint, pull, 0)
        step = Unrefined().minimise(*with_penalty(*problem, data.penalty), True)
        # The others gave way a little. Asking for the same moves again leaves the square of that.
        asked = data.design.rmatvec(jnp.where(faint, weight * data.design.matvec(step.coef.T), 0))
        direction = step.factor.solve_gram(asked)
        moves = data.design.matvec(direction)
        reach = jnp.where(faint, side * moves, 0).max(1, keepdims=True)
        free = (reach > 0.5) & ((information * moves**2).sum(1, keepdims=True) < 100 * least * reach**2)
        length = root((weights * moves**2).sum(1, keepdims=True))
        rows = free & faint & (abs(moves) > _RESIDUAL[name] ** 0.5)
        return Separation(rows, weight, jnp.where(free, divide(direction.T, length), 0))

    return if_any(faint, probe, lambda: no_separation(data))


def silent_df(data: Observations, separation: Separation, factor: Triangular) -> Float[Array, " batch"]:
    """The residual degrees of freedom of the separated rows. They fit exactly, and so say nothing of a dispersion."""
    rows, weight, factor = separation.rows, separation.weight, lax.stop_gradient(factor)

    def count() -> Array:
        leverage = weight * lax.stop_gradient(data.design).quadratic(times_transpose(factor.inverse()))
        return jnp.where(rows, (1 if data.counts is None else lax.stop_gradient(data.counts)) - leverage, 0).sum(1)

    return if_any(rows, count, lambda: jnp.zeros_like(weight[:, 0]))


def runs_off(along: Array, unit_errors: Array) -> Array:
    """Whether estimates go to infinity, given how far `recession` moves each. It is no farther than a unit error."""
    return abs(along) > 10 * _RESIDUAL[along.dtype.name] ** 0.5 * unit_errors
