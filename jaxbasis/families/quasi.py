"""The mean and variance of counts or shares, times a dispersion that is estimated. There is no likelihood."""

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide
from jaxbasis.families.binomial import Binomial
from jaxbasis.families.exponential import ExponentialFamily
from jaxbasis.families.poisson import Poisson
from jaxbasis.families.special import log


class _Quasi(ExponentialFamily):
    has_dispersion, has_likelihood = True, False

    def saturated(self, y: Array, weights: Array, nuisance: Array) -> Array:
        """The extended quasi-likelihood of Nelder and Pregibon (1987), by which REML chooses λ."""
        return log(weights * nuisance) / 2


class QuasiPoisson(_Quasi, Poisson):
    """Counts whose variance is `dispersion` × μ. It takes the links of `Poisson`."""

    name = "quasipoisson"

    def guess(self, y: Array, weights: Array) -> Array:
        # y may be in any units.
        mean = divide((weights * y).sum(1), weights.sum(1))[:, None]
        return y + jnp.where(mean > 0, jnp.minimum(mean, 0.5), 0.5)


class QuasiBinomial(_Quasi, Binomial):
    """Shares whose variance is `dispersion` times the binomial one. It takes the links of `Binomial`."""

    name = "quasibinomial"
