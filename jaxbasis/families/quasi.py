"""The mean and variance of counts or shares, times a dispersion that is estimated. There is no likelihood."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide
from jaxbasis.families.binomial import Binomial
from jaxbasis.families.family import Family
from jaxbasis.families.poisson import Poisson
from jaxbasis.families.special import log


class _Quasi(Family):
    has_dispersion: ClassVar[bool] = True
    has_likelihood: ClassVar[bool] = False

    def first_nuisance(self, y: Array, weights: Array, mean: Array) -> Array:
        deviance = 2 * (weights * self.half_deviance(y, self.link(mean), jnp.ones_like(mean))).sum(1)
        return divide((weights > 0).sum(1).astype(y.dtype), deviance)

    def saturated(self, y: Array, weights: Array, shape: Array) -> Array:
        """The extended quasi-likelihood of Nelder and Pregibon (1987), by which REML chooses λ."""
        return log(weights * shape) / 2


class QuasiPoisson(_Quasi, Poisson):
    def guess(self, y: Array, weights: Array) -> Array:
        # y may be in any units.
        mean = divide((weights * y).sum(1), weights.sum(1))[:, None]
        return y + jnp.where(mean > 0, jnp.minimum(mean, 0.5), 0.5)


class QuasiBinomial(_Quasi, Binomial):
    pass
