"""A family that has a deviance. Its functions act on each observation alone.

Each gives its deviance in terms of its own predictor ζ, which is the η of its default link. Any other link is a
function from η to ζ, and the chain rule does the rest.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide
from jaxbasis.families.family import Family
from jaxbasis.families.links import LINKS, Link


class ExponentialFamily(Family, ABC):
    """The log-likelihood is `saturated` − precision × Σ w `half_deviance`.

    The nuisance parameter is that precision if the family has a dispersion, θ if it has one, and otherwise 1.
    """

    link: str
    theta: float | None = None
    """Where it is given."""
    pools_precision: ClassVar[bool] = False
    """Whether R's likelihood takes the precision to be n / deviance, whatever the weights and penalties."""

    # In terms of ζ

    def own_predictor(self, eta: Array) -> Array:
        """ζ, which is NaN where η gives no mean that the family can have."""
        return self.link_function.log_mean(eta)

    @abstractmethod
    def own_half_deviance(self, y: Array, zeta: Array, nuisance: Array) -> Array: ...

    @abstractmethod
    def own_derivatives(self, y: Array, zeta: Array, nuisance: Array) -> tuple[Array, Array]:
        """Of the half deviance: minus the first, and the second, which bounds the size of the third."""

    def own_information(self, zeta: Array, nuisance: Array) -> Array:
        """The expected second derivative, which is the observed one where y is its mean."""
        return self.own_derivatives(self._own_link.mean(zeta), zeta, nuisance)[1]

    def variance_gradient(self, mean: Array) -> Array | float:
        """Of the log of the variance, in ζ. Only a family with a dispersion needs it."""
        return 1

    # In terms of η

    @property
    def _own_link(self) -> Link:
        return LINKS[self.links[0]]

    @property
    def has_default_link(self) -> bool:
        return self.link == self.links[0]

    def half_deviance(self, y: Array, eta: Array, nuisance: Array) -> Array:
        return self.own_half_deviance(y, self.own_predictor(eta), nuisance)

    def derivatives(self, y: Array, eta: Array, nuisance: Array) -> tuple[Array, Array]:
        """The score, and the observed information. With a link other than the default, that may be negative."""
        if self.has_default_link:
            return self.own_derivatives(y, eta, nuisance)
        (zeta, first), (_, second) = jax.jvp(self._with_gradient, (eta,), (jnp.ones_like(eta),))
        score, observed = self.own_derivatives(y, zeta, nuisance)
        return score * first, observed * first**2 - score * second

    def information(self, eta: Array, nuisance: Array) -> Array:
        """Fisher's."""
        if self.has_default_link:
            return self.own_information(eta, nuisance)
        zeta, first = self._with_gradient(eta)
        return self.own_information(zeta, nuisance) * first**2

    def _with_gradient(self, eta: Array) -> tuple[Array, Array]:
        return jax.jvp(self.own_predictor, (eta,), (jnp.ones_like(eta),))

    def step_unit(self, eta: Array) -> Array | int:
        """A move of η that changes the fit much, or takes it to the end of its range."""
        return abs(eta) if self.link_function.is_power else 1

    def side(self, mean: Array) -> Array | None:
        """−1 or 1 where only η = −inf or inf has this mean, and otherwise 0. None if y is never such a mean."""
        return None if self.link_function.is_power else -(mean <= 0).astype(mean.dtype)

    # In terms of y

    def admits(self, y: Array) -> Array:
        return y >= 0

    def is_extreme(self, mean: Array) -> Array:
        """Whether data with this mean are all at one end of their range."""
        return mean <= 0

    def guess(self, y: Array, weights: Array) -> Array:
        """A mean near y whose link is finite."""
        return y + 0.5

    def events(self, y: Array, weights: Array) -> Array:
        """How many things were counted to make each row."""
        return weights * y

    def deviance_scale(self, y: Array, weights: Array) -> Array:
        """For each dataset, the size of the terms whose rounding a deviance holds."""
        return weights.sum(1)

    def first_nuisance(self, y: Array, weights: Array, mean: Array) -> Array:
        """A rough one for each dataset."""
        deviance = 2 * (weights * self.own_half_deviance(y, self._own_link(mean), jnp.ones_like(mean))).sum(1)
        return divide((weights > 0).sum(1).astype(y.dtype), deviance)

    @abstractmethod
    def saturated(self, y: Array, weights: Array, nuisance: Array) -> Array:
        """The log-likelihood where the mean is y. The weights are positive."""

    def reported_saturated(self, y: Array, weights: Array, nuisance: Array) -> Array:
        """The same as R reports it."""
        return self.saturated(y, weights, nuisance)
