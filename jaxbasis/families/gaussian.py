"""Normal noise."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide
from jaxbasis.families.exponential import ExponentialFamily
from jaxbasis.families.special import log


@dataclass(frozen=True, eq=False, repr=False)
class Gaussian(ExponentialFamily):
    """Noise of a constant variance. With the identity link this is least squares.

    Args:
        link: "identity", "log" or "inverse".
    """

    link: str = "identity"

    name, links = "gaussian", ("identity", "log", "inverse")
    has_dispersion = takes_any_y = pools_precision = True

    @property
    def is_least_squares(self) -> bool:
        return self.has_default_link

    def own_predictor(self, eta: Array) -> Array:
        return self.link_function.mean(eta)

    def own_half_deviance(self, y: Array, zeta: Array, nuisance: Array) -> Array:
        return (y - zeta) ** 2 / 2

    def own_derivatives(self, y: Array, zeta: Array, nuisance: Array) -> tuple[Array, Array]:
        return y - zeta, jnp.ones_like(zeta)

    def variance_gradient(self, mean: Array) -> float:
        return 0

    def side(self, mean: Array) -> None:
        return None

    def admits(self, y: Array) -> Array:
        return jnp.isfinite(y)

    def is_extreme(self, mean: Array) -> Array:
        return jnp.zeros(mean.shape, bool)

    def guess(self, y: Array, weights: Array) -> Array:
        least = divide((weights * abs(y)).sum(1), 10 * weights.sum(1))[:, None]
        near_zero = (abs(y) if self.link_function.is_power else y) <= least
        return jnp.where(near_zero, jnp.where(least > 0, least, 1), y)

    def deviance_scale(self, y: Array, weights: Array) -> Array:
        return (weights * y**2).sum(1)

    def saturated(self, y: Array, weights: Array, nuisance: Array) -> Array:
        return log(weights * nuisance / (2 * math.pi)) / 2
