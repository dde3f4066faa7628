"""What a family of noise is. Its functions act on each observation alone."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import namespace
from jaxbasis.families.special import log


class Family(ABC):
    """y has the mean `mean(η)`, where η = Bω + offset. The link is the logarithm unless a family says otherwise.

    The log-likelihood is `saturated` − precision × Σ w `half_deviance`, where the precision is 1 or the `shape`.
    """

    has_theta: ClassVar[bool] = False
    """Whether the deviance depends on the shape."""
    has_dispersion: ClassVar[bool] = False
    """Whether the shape is the precision."""
    has_likelihood: ClassVar[bool] = True
    quasi: ClassVar[str | None] = None
    """The name of the family that has this one's variance, times a dispersion."""

    def mean(self, eta: Any) -> Any:
        return namespace(eta).exp(eta)

    def link(self, mean: Array) -> Array:
        return log(mean)

    def admits(self, y: Array) -> Array:
        return y >= 0

    def guess(self, y: Array, weights: Array) -> Array:
        """A mean near y whose link is finite."""
        return y + 0.5

    def side(self, mean: Array) -> Array | None:
        """−1 or 1 where only η = −inf or inf has this mean, and otherwise 0. None if y is never such a mean."""
        return -(mean <= 0).astype(mean.dtype)

    def variance_slope(self, mean: Array) -> Array | float:
        """Of the log of the variance, in η. Only a family with a dispersion needs it."""
        return 1

    def events(self, y: Array, weights: Array) -> Array:
        """How many things were counted to make each row."""
        return weights * y

    def first_nuisance(self, y: Array, weights: Array, mean: Array) -> Array:
        """A rough shape for each dataset."""
        return jnp.ones_like(y[:, 0])

    @abstractmethod
    def half_deviance(self, y: Array, eta: Array, shape: Array) -> Array: ...

    @abstractmethod
    def slopes(self, y: Array, eta: Array, shape: Array) -> tuple[Array, Array]:
        """Of `half_deviance` in η: minus the first derivative, and the second, which bounds the third's size."""

    @abstractmethod
    def saturated(self, y: Array, weights: Array, shape: Array) -> Array:
        """The log-likelihood where the mean is y. The weights are positive."""

    def reported_saturated(self, y: Array, weights: Array, shape: Array) -> Array:
        """The same as R reports it."""
        return self.saturated(y, weights, shape)
