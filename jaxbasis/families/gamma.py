"""Gamma noise. The nuisance parameter is the precision."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide
from jaxbasis.families.exponential import ExponentialFamily
from jaxbasis.families.special import excess, factorial_gap, log


@dataclass(frozen=True, eq=False, repr=False)
class Gamma(ExponentialFamily):
    """Positive values whose variance is `dispersion` × μ².

    Args:
        link: "log", "identity", or "inverse", which is R's default.
    """

    link: str = "log"

    name, links = "gamma", ("log", "identity", "inverse")
    has_dispersion = is_skewed = True

    def admits(self, y: Array) -> Array:
        return y > 0

    def guess(self, y: Array, weights: Array) -> Array:
        return y

    def side(self, mean: Array) -> None:
        return None

    def variance_gradient(self, mean: Array) -> float:
        return 2

    def first_nuisance(self, y: Array, weights: Array, mean: Array) -> Array:
        return divide(
            (weights > 0).sum(1).astype(y.dtype), (weights * ((y - mean) / (y + mean) * 2) ** 2).sum(1) + 1e-20
        )

    def own_half_deviance(self, y: Array, zeta: Array, nuisance: Array) -> Array:
        return excess(log(y) - zeta, y * jnp.exp(-zeta))

    def own_derivatives(self, y: Array, zeta: Array, nuisance: Array) -> tuple[Array, Array]:
        return y * jnp.exp(-zeta) - 1, y * jnp.exp(-zeta)

    def saturated(self, y: Array, weights: Array, nuisance: Array) -> Array:
        return log(weights * nuisance) - factorial_gap(weights * nuisance) - log(y)

    def reported_saturated(self, y: Array, weights: Array, nuisance: Array) -> Array:
        """R's `logLik` takes a weight as a count of rows, though its fit takes it as a precision."""
        return weights * self.saturated(y, jnp.ones_like(nuisance), nuisance)
