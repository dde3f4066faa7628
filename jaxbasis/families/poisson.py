"""Poisson counts."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxbasis.families.exponential import ExponentialFamily
from jaxbasis.families.special import excess, factorial_gap, log


@dataclass(frozen=True, eq=False, repr=False)
class Poisson(ExponentialFamily):
    """Counts whose variance is their mean.

    Args:
        link: "log", "identity" or "sqrt".
    """

    link: str = "log"

    name, links = "poisson", ("log", "identity", "sqrt")
    overdispersed = "quasipoisson"

    def own_half_deviance(self, y: Array, zeta: Array, nuisance: Array) -> Array:
        mean, count = jnp.exp(zeta), jnp.where(y > 0, y, 1)
        return jnp.where(y > 0, count * excess(zeta - log(count), mean / count), mean)

    def own_derivatives(self, y: Array, zeta: Array, nuisance: Array) -> tuple[Array, Array]:
        return y - jnp.exp(zeta), jnp.exp(zeta)

    def saturated(self, y: Array, weights: Array, nuisance: Array) -> Array:
        return -weights * factorial_gap(y)
