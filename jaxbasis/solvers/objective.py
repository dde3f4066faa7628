"""What an iterative solver minimises, for one dataset."""

from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxbasis.core.arrays import matmul
from jaxbasis.core.pytree import Module


class Objective(Module):
    """Σ w `loss`(y, offset + Bω, nuisance) + Σ sω². Its arrays may have a first axis of datasets, for `per_dataset`."""

    loss: Callable[[Array, Array, Array], Array] = eqx.field(static=True)
    columns: Float[Array, "p n"]
    y: Float[Array, " n"]
    weights: Float[Array, " n"]
    offset: Float[Array, " n"]
    nuisance: Float[Array, " 1"]
    penalty: Float[Array, " p"]

    def __call__(self, coef: Float[Array, " p"]) -> Array:
        return (self.weights * self.losses(self.eta(coef))).sum() + (self.penalty * coef**2).sum()

    def eta(self, coef: Float[Array, " p"]) -> Float[Array, " n"]:
        return self.offset + self.moves(coef)

    def moves(self, step: Float[Array, " p"]) -> Float[Array, " n"]:
        """What a step adds to η at the rows in use."""
        return jnp.where(self.weights > 0, matmul(step, self.columns), 0)

    def losses(self, eta: Float[Array, " n"]) -> Float[Array, " n"]:
        """Unweighted. Whatever the loss makes of a row that is left out reaches neither these nor their derivatives."""
        used = self.weights > 0
        return jnp.where(used, self.loss(jnp.where(used, self.y, 0.5), jnp.where(used, eta, 0.5), self.nuisance), 0)

    def on_rows(self, rows: Int[Array, " m"], times: Float[Array, " m"]) -> Self:
        """Of some rows, each of which counts so many `times`."""
        own = {"y": self.y[rows], "offset": self.offset[rows], "weights": self.weights[rows] * times}
        return self._replace(columns=self.columns[:, rows], **own)
