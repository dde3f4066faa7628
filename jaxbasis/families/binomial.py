"""Binomial shares."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxbasis.families.exponential import ExponentialFamily
from jaxbasis.families.links import lesser_odds
from jaxbasis.families.special import factorial_gap, log, log1p


@dataclass(frozen=True, eq=False, repr=False)
class Binomial(ExponentialFamily):
    """Shares of successes, with the numbers of trials as weights.

    Args:
        link: "logit", "probit", "cloglog", "cauchit", "log" or "identity".
    """

    link: str = "logit"

    name, links = "binomial", ("logit", "probit", "cloglog", "cauchit", "log", "identity")
    overdispersed, weights_are_trials = "quasibinomial", True

    def own_predictor(self, eta: Array) -> Array:
        return self.link_function.log_odds(eta)

    def step_unit(self, eta: Array) -> Array | int:
        if self.link == "identity":
            return jnp.minimum(eta, 1 - eta)
        return jnp.minimum(-eta, 1) if self.link == "log" else 1

    def is_extreme(self, mean: Array) -> Array:
        return (mean <= 0) | (mean >= 1)

    def admits(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def guess(self, y: Array, weights: Array) -> Array:
        return jnp.clip((weights * y + 0.5) / (weights + 1), 1e-6, 1 - 1e-6)

    def side(self, mean: Array) -> Array | None:
        lower = super().side(mean)
        return lower if lower is None or self.link == "log" else lower + (mean >= 1).astype(mean.dtype)

    def variance_gradient(self, mean: Array) -> Array:
        return 1 - 2 * mean

    def events(self, y: Array, weights: Array) -> Array:
        return weights

    def own_half_deviance(self, y: Array, zeta: Array, nuisance: Array) -> Array:
        entropy = sum(each * log(jnp.where(each > 0, each, 1)) for each in (y, 1 - y))
        return log1p(lesser_odds(zeta)) + jnp.where(zeta > 0, 1 - y, -y) * zeta + entropy

    def own_derivatives(self, y: Array, zeta: Array, nuisance: Array) -> tuple[Array, Array]:
        lesser = lesser_odds(zeta) / (1 + lesser_odds(zeta))
        return jnp.where(zeta > 0, lesser - (1 - y), y - lesser), lesser * (1 - lesser)

    def saturated(self, y: Array, weights: Array, nuisance: Array) -> Array:
        return factorial_gap(weights) - factorial_gap(weights * y) - factorial_gap(weights * (1 - y))
