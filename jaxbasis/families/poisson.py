"""Counts whose variance is their mean."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbasis.families.family import Family
from jaxbasis.families.special import excess, factorial_gap, log


class Poisson(Family):
    quasi: ClassVar[str | None] = "quasipoisson"

    def half_deviance(self, y: Array, eta: Array, shape: Array) -> Array:
        mean, count = jnp.exp(eta), jnp.where(y > 0, y, 1)
        return jnp.where(y > 0, count * excess(eta - log(count), mean / count), mean)

    def slopes(self, y: Array, eta: Array, shape: Array) -> tuple[Array, Array]:
        return y - jnp.exp(eta), jnp.exp(eta)

    def saturated(self, y: Array, weights: Array, shape: Array) -> Array:
        return -weights * factorial_gap(y)
