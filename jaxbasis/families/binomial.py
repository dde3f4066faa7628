"""Shares of successes, with the numbers of trials as weights, and the logit as the link."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import namespace
from jaxbasis.families.family import Family
from jaxbasis.families.special import factorial_gap, log, log1p


class Binomial(Family):
    quasi: ClassVar[str | None] = "quasibinomial"

    def mean(self, eta: Any) -> Any:
        xp = namespace(eta)
        odds = _lesser_odds(eta)
        return xp.where(eta > 0, 1, odds) / (1 + odds)

    def link(self, mean: Array) -> Array:
        return log(mean / (1 - mean))

    def admits(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def guess(self, y: Array, weights: Array) -> Array:
        return jnp.clip((weights * y + 0.5) / (weights + 1), 1e-6, 1 - 1e-6)

    def side(self, mean: Array) -> Array:
        return (mean >= 1).astype(mean.dtype) - (mean <= 0).astype(mean.dtype)

    def variance_slope(self, mean: Array) -> Array:
        return 1 - 2 * mean

    def events(self, y: Array, weights: Array) -> Array:
        return weights

    def half_deviance(self, y: Array, eta: Array, shape: Array) -> Array:
        entropy = sum(each * log(jnp.where(each > 0, each, 1)) for each in (y, 1 - y))
        return log1p(_lesser_odds(eta)) + jnp.where(eta > 0, 1 - y, -y) * eta + entropy

    def slopes(self, y: Array, eta: Array, shape: Array) -> tuple[Array, Array]:
        lesser = _lesser_odds(eta) / (1 + _lesser_odds(eta))
        return jnp.where(eta > 0, lesser - (1 - y), y - lesser), lesser * (1 - lesser)

    def saturated(self, y: Array, weights: Array, shape: Array) -> Array:
        return factorial_gap(weights) - factorial_gap(weights * y) - factorial_gap(weights * (1 - y))


def _lesser_odds(eta: Any) -> Any:
    xp = namespace(eta)
    return xp.exp(xp.where(eta > 0, -eta, eta))
