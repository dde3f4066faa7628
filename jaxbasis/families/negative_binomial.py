"""Counts that vary more than Poisson ones. The nuisance parameter is θ."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide
from jaxbasis.families.exponential import ExponentialFamily
from jaxbasis.families.family import set_positive
from jaxbasis.families.special import factorial_gap, log, log1p


@dataclass(frozen=True, eq=False, repr=False)
class NegativeBinomial(ExponentialFamily):
    """Counts whose variance is μ + μ² / θ.

    Args:
        theta: one θ for all datasets. By default each has its own estimated.
        link: "log", "identity" or "sqrt".
    """

    theta: float | None = None
    link: str = "log"

    name, links = "negative_binomial", ("log", "identity", "sqrt")
    overdispersed = "negative_binomial"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.theta is not None:
            set_positive(self, "theta")

    @property
    def estimates_theta(self) -> bool:
        return self.theta is None

    def first_nuisance(self, y: Array, weights: Array, mean: Array) -> Array:
        spare = divide(
            (weights * ((y - mean) ** 2 - y) / (1 + mean) ** 2).sum(1), (weights * (mean / (1 + mean)) ** 2).sum(1)
        )
        return 1 / jnp.clip(spare, 1e-2 / (1 + divide((weights * y).sum(1), weights.sum(1))), 10)

    def own_half_deviance(self, y: Array, zeta: Array, nuisance: Array) -> Array:
        mean = jnp.exp(zeta)
        # Each ratio is near 1 at one end of θ's range and near 0 at the other.
        toward, ratio = (mean - y) / (y + nuisance), (mean + nuisance) / (y + nuisance)
        against = jnp.where(y > 0, ratio * y / jnp.where(y > 0, mean, 1), 1)
        return nuisance * log(ratio, toward) + y * log(
            against, jnp.where(y > 0, -toward * nuisance / jnp.where(y > 0, mean, 1), 0)
        )

    def own_derivatives(self, y: Array, zeta: Array, nuisance: Array) -> tuple[Array, Array]:
        mean = jnp.exp(zeta)
        share = nuisance / (mean + nuisance)
        return (y - mean) * share, mean * share * (share * (y * (1 / nuisance) + 1))

    def saturated(self, y: Array, weights: Array, nuisance: Array) -> Array:
        return weights * (
            factorial_gap(y + nuisance) - factorial_gap(nuisance) - factorial_gap(y) - log1p(y / nuisance)
        )
