"""R's link functions, η = g(μ). Their means work on NumPy and JAX arrays alike."""

import functools
import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbasis.core.arrays import namespace
from jaxbasis.families import special


class Link(ABC):
    scale: ClassVar[str]
    """What η is, for the label of an axis."""
    is_power: ClassVar[bool] = False
    """Whether η is a power of the mean, and so has units."""

    @abstractmethod
    def __call__(self, mean: Any) -> Any: ...

    @abstractmethod
    def mean(self, eta: Any) -> Any: ...

    def log_mean(self, eta: Array) -> Array:
        """NaN where η gives no positive mean."""
        return special.log(self.mean(eta))

    def log_odds(self, eta: Array) -> Array:
        """NaN where η gives no mean between 0 and 1. Its digits last far into both tails."""
        return self.log_mean(eta) - special.log1p(-self.mean(eta))

    def interval(self, low: Any, high: Any) -> tuple[Any, Any]:
        """The means that go with an interval of η."""
        return self.mean(low), self.mean(high)

    def without_offset(self, mean: Any, offset: Any) -> Any:
        return self.mean(self(mean) - offset)


class Identity(Link):
    scale, is_power = "mean", True

    def __call__(self, mean: Any) -> Any:
        return mean

    def mean(self, eta: Any) -> Any:
        return eta


class Inverse(Link):
    scale, is_power = "1 / mean", True

    def __call__(self, mean: Any) -> Any:
        return 1 / mean

    def mean(self, eta: Any) -> Any:
        return 1 / eta

    def interval(self, low: Any, high: Any) -> tuple[Any, Any]:
        """An end that lies across 0 from the middle is infinite."""
        xp, across, positive = namespace(low, high), (low < 0) & (high > 0), low + high > 0
        return xp.where(across & ~positive, -np.inf, 1 / high)[()], xp.where(across & positive, np.inf, 1 / low)[()]


class Sqrt(Link):
    scale, is_power = "√mean", True

    def __call__(self, mean: Any) -> Any:
        return mean**0.5

    def mean(self, eta: Any) -> Any:
        return eta**2

    def log_mean(self, eta: Array) -> Array:
        return 2 * special.log(eta)

    def interval(self, low: Any, high: Any) -> tuple[Any, Any]:
        xp = namespace(low, high)
        return xp.clip(0, low, high) ** 2, xp.maximum(low**2, high**2)


class Log(Link):
    scale = "log mean"

    def __call__(self, mean: Any) -> Any:
        return _log(mean)

    def mean(self, eta: Any) -> Any:
        return namespace(eta).exp(eta)

    def log_mean(self, eta: Array) -> Array:
        return eta

    def log_odds(self, eta: Array) -> Array:
        return eta - special.log(-jnp.expm1(eta))

    def without_offset(self, mean: Any, offset: Any) -> Any:
        return mean * self.mean(-offset)


class Logit(Link):
    scale = "log odds"

    def __call__(self, mean: Any) -> Any:
        return _log(mean / (1 - mean))

    def mean(self, eta: Any) -> Any:
        odds = lesser_odds(eta)
        return namespace(eta).where(eta > 0, 1, odds) / (1 + odds)

    def log_odds(self, eta: Array) -> Array:
        return eta


class Probit(Link):
    scale = "probit"

    def __call__(self, mean: Any) -> Any:
        return _scipy(mean).ndtri(mean)

    def mean(self, eta: Any) -> Any:
        return _scipy(eta).ndtr(eta)

    def log_odds(self, eta: Array) -> Array:
        size = jnp.where(eta > 0, eta, -eta)
        # Before powers of the tail underflow in its derivatives, its asymptotic series takes over.
        cut = 12 if eta.dtype == jnp.float64 else 5
        near, far = jnp.where(size > cut, cut, size), jnp.where(size > cut, size, cut)
        tail = _scipy(eta).erfc(near / math.sqrt(2)) / 2
        series = functools.reduce(lambda inner, odd: 1 - odd * (1 / far) ** 2 * inner, range(19, 0, -2), 1)
        beyond = far**2 / 2 + special.log(far * math.sqrt(2 * math.pi) / series)
        found = jnp.where(size > cut, beyond, special.log1p(-tail) - special.log(tail))
        return jnp.where(eta > 0, found, -found)


class Cloglog(Link):
    scale = "log hazard"

    def __call__(self, mean: Any) -> Any:
        return _log(-namespace(mean).log1p(-mean))

    def mean(self, eta: Any) -> Any:
        xp = namespace(eta)
        return -xp.expm1(-xp.exp(xp.minimum(eta, _SATURATED)))

    def log_odds(self, eta: Array) -> Array:
        hazard = jnp.exp(jnp.minimum(eta, _SATURATED))
        # The derivatives of the logarithm of a small mean would overflow.
        small = hazard < 0.01
        series = eta + hazard / 2 + hazard**2 / 24 - hazard**4 / 2880
        return jnp.where(small, series, hazard + special.log(-jnp.expm1(-jnp.where(small, 1, hazard))))


class Cauchit(Link):
    scale = "cauchit"

    def __call__(self, mean: Any) -> Any:
        return namespace(mean).tan(np.pi * (mean - 0.5))

    def mean(self, eta: Any) -> Any:
        xp = namespace(eta)
        return xp.arctan2(xp.ones_like(eta), -eta) / np.pi

    def log_odds(self, eta: Array) -> Array:
        return self.log_mean(eta) - self.log_mean(-eta)


LINKS: dict[str, Link] = {
    kind.__name__.lower(): kind() for kind in (Identity, Inverse, Sqrt, Log, Logit, Probit, Cloglog, Cauchit)
}

# A hazard of e to this power is certainty, and its fourth power is still in the range of float32.
_SATURATED = 20


def lesser_odds(log_odds: Any) -> Any:
    xp = namespace(log_odds)
    return xp.exp(xp.where(log_odds > 0, -log_odds, log_odds))


def _log(values: Any) -> Any:
    return np.log(values) if namespace(values) is np else special.log(values)


def _scipy(values: Any) -> Any:
    """Importing either takes long, and only the probit needs them."""
    if namespace(values) is np:
        from scipy import special
    else:
        from jax.scipy import special
    return special
