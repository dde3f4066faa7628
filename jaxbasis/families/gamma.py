"""Positive values with the variance μ² / shape."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide
from jaxbasis.families.family import Family
from jaxbasis.families.special import excess, factorial_gap, log


class Gamma(Family):
    has_dispersion: ClassVar[bool] = True

    def admits(self, y: Array) -> Array:
        return y > 0

    def guess(self, y: Array, weights: Array) -> Array:
        return y

    def side(self, mean: Array) -> None:
        return None

    def variance_slope(self, mean: Array) -> float:
        return 2

    def first_nuisance(self, y: Array, weights: Array, mean: Array) -> Array:
        return divide(
            (weights > 0).sum(1).astype(y.dtype), (weights * ((y - mean) / (y + mean) * 2) ** 2).sum(1) + 1e-20
        )

    def half_deviance(self, y: Array, eta: Array, shape: Array) -> Array:
        return excess(log(y) - eta, y * jnp.exp(-eta))

    def slopes(self, y: Array, eta: Array, shape: Array) -> tuple[Array, Array]:
        return y * jnp.exp(-eta) - 1, y * jnp.exp(-eta)

    def saturated(self, y: Array, weights: Array, shape: Array) -> Array:
        return log(weights * shape) - factorial_gap(weights * shape) - log(y)

    def reported_saturated(self, y: Array, weights: Array, shape: Array) -> Array:
        """R's `logLik` takes a weight as a count of rows, though its fit takes it as a precision."""
        return weights * self.saturated(y, jnp.ones_like(shape), shape)
