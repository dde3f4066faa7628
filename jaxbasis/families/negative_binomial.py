"""Counts with the variance μ + μ² / θ, where θ is the shape."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide
from jaxbasis.families.family import Family
from jaxbasis.families.special import factorial_gap, log, log1p


class NegativeBinomial(Family):
    has_theta: ClassVar[bool] = True

    def first_nuisance(self, y: Array, weights: Array, mean: Array) -> Array:
        spare = divide(
            (weights * ((y - mean) ** 2 - y) / (1 + mean) ** 2).sum(1), (weights * (mean / (1 + mean)) ** 2).sum(1)
        )
        return 1 / jnp.clip(spare, 1e-2 / (1 + divide((weights * y).sum(1), weights.sum(1))), 10)

    def half_deviance(self, y: Array, eta: Array, shape: Array) -> Array:
        mean = jnp.exp(eta)
        # Each ratio is near 1 at one end of θ's range and near 0 at the other.
        toward, ratio = (mean - y) / (y + shape), (mean + shape) / (y + shape)
        against = jnp.where(y > 0, ratio * y / jnp.where(y > 0, mean, 1), 1)
        return shape * log(ratio, toward) + y * log(
            against, jnp.where(y > 0, -toward * shape / jnp.where(y > 0, mean, 1), 0)
        )

    def slopes(self, y: Array, eta: Array, shape: Array) -> tuple[Array, Array]:
        mean = jnp.exp(eta)
        share = shape / (mean + shape)
        return (y - mean) * share, mean * share * (share * (y * (1 / shape) + 1))

    def saturated(self, y: Array, weights: Array, shape: Array) -> Array:
        return weights * (factorial_gap(y + shape) - factorial_gap(shape) - factorial_gap(y) - log1p(y / shape))
