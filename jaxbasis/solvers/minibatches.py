"""The loss as a few rows estimate it, with the reduced variance of SVRG (Johnson and Zhang, 2013).

A minibatch estimates only how the gradient has changed since the last pass over all rows. Its noise thus vanishes at
the optimum, and a constant learning rate converges.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.core.arrays import divide
from jaxbasis.core.tracing import as_written
from jaxbasis.solvers.objective import Objective

# Fewer steps than these would not repay a pass over all rows.
_SHORTEST_EPOCH = 16


class Minibatches(NamedTuple):
    size: int
    seed: int
    chances: Float[Array, " n"]
    cumulative: Float[Array, " n"]
    per_epoch: Array

    @classmethod
    def of(cls, size: int, seed: int, used: Array, leverages: Array) -> "Minibatches":
        """Half of a row's chance goes by its leverage, so that rare levels and heavy rows add little noise."""
        even, leverages = used.astype(leverages.dtype), jnp.where(used, leverages, 0)
        chances = divide(even, even.sum()) + divide(leverages, leverages.sum())
        chances = divide(chances, chances.sum())
        per_epoch = jnp.maximum(-(-used.sum(dtype=jnp.int32) // size), _SHORTEST_EPOCH)
        return cls(size, seed, chances, jnp.cumsum(chances), per_epoch)

    @as_written
    def _rows(self, step: Array) -> Array:
        key = _mixed(_mixed(jnp.uint32(self.seed)) + step.astype(jnp.uint32))
        bits = _mixed(key ^ _mixed(jnp.arange(self.size, dtype=jnp.uint32)))
        draws = bits.astype(self.chances.dtype) / 2.0**32 * self.cumulative[-1]
        return jnp.minimum(jnp.searchsorted(self.cumulative, draws, side="right"), len(self.chances) - 1)

    def estimate(
        self,
        loss_of: Callable[[Array, Objective], Array],
        objective: Objective,
        anchor: Array,
        loss: Array,
        gradient: Array,
        step: Array,
    ) -> Callable[[Array], Array]:
        """The loss for one step. It is unbiased, and has the true `loss` and `gradient` at the `anchor`."""
        rows = lax.optimization_barrier(self._rows(step))
        some = objective.on_rows(rows, divide(1, self.size * self.chances[rows]))
        own_loss, own_gradient = jax.value_and_grad(loss_of)(anchor, some)
        return lambda at: (loss_of(at, some) - own_loss) + ((gradient - own_gradient) * (at - anchor)).sum() + loss


def _mixed(bits: Array) -> Array:
    """MurmurHash3's finaliser. `jax.random` would take longer to compile than all the rest of the fit."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
    return bits
