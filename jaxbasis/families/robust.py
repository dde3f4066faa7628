"""M-estimates, which give less weight to large residuals. By default they are 95% efficient for normal noise."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, namespace
from jaxbasis.core.rules import Push, with_derivative
from jaxbasis.families.family import Family, set_positive

# The median of the size of a standard normal value.
_NORMAL_MAD = 0.6744897501960817


class Robust(Family, ABC):
    """The nuisance parameter is the least scale: what rounding leaves of an exact fit."""

    c: float

    is_robust = has_dispersion = takes_any_y = True
    has_likelihood = False

    def __post_init__(self) -> None:
        set_positive(self, "c")

    @abstractmethod
    def weight(self, z: Any) -> Any:
        """The share of its weight that a row keeps if its residual is z scales."""


@dataclass(frozen=True, eq=False, repr=False)
class Huber(Robust):
    """Huber's M-estimate, which gives less weight to residuals beyond `c` scales."""

    c: float = 1.345

    name = "huber"

    def weight(self, z: Any) -> Any:
        return self.c / namespace(z).maximum(abs(z), self.c)


@dataclass(frozen=True, eq=False, repr=False)
class Bisquare(Robust):
    """Tukey's M-estimate, which gives no weight to residuals beyond `c` scales."""

    c: float = 4.685

    name = "bisquare"

    def weight(self, z: Any) -> Any:
        return (1 - (namespace(z).minimum(abs(z), self.c) / self.c) ** 2) ** 2


def mad_scale(
    residuals: Float[Array, "batch n"], used: Bool[Array, "batch n"], counts: Array | None = None
) -> Float[Array, " batch"]:
    """The median size of the residuals, as an estimate of σ. Each row may stand for `counts` observations."""
    sizes = jnp.where(used, abs(residuals), jnp.inf)
    fixed, each = lax.stop_gradient(sizes), 1 if counts is None else lax.stop_gradient(counts)
    n = (each * used.astype(sizes.dtype)).sum(1)

    def count_to(cut: Array) -> Array:
        return (each * (fixed <= cut[:, None]).astype(cut.dtype)).sum(1)

    def bisect(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, high, found = state
        cut = (low + high) / 2
        count = count_to(cut)
        short = count < half
        found |= (count == half) | ~((low < cut) & (cut < high))
        return jnp.where(short, cut, low), jnp.where(short, high, cut), found

    # Bisection parts the lower half from the upper in about log n passes, which is far quicker than XLA's sort. No
    # median is more than twice the mean.
    half = jnp.ceil(n / 2) if counts is None else n / 2
    most = 2.001 * divide((each * jnp.where(used, fixed, 0)).sum(1), n)
    zero = jnp.zeros_like(n)
    start = zero, jnp.where(count_to(zero) < half, most, 0), ~(most < jnp.inf)
    cut = loops.while_loop(lambda state: ~state[2].all(), bisect, start)[1]
    below, starts = fixed <= cut[:, None], (np.zeros((), n.dtype), np.full((), np.inf, n.dtype))
    sides = jnp.where(below, fixed, 0), jnp.where(below, jnp.inf, fixed)
    lower, upper = lax.reduce(sides, starts, lambda a, b: (lax.max(a[0], b[0]), lax.min(a[1], b[1])), (1,))
    upper = jnp.where(2 * count_to(cut) > n, lower, jnp.where(n > 0, upper, 0))

    def rule(push: Push, _median: Array, sizes: Array, *middles: Array) -> Array:
        at = [sizes == each[:, None] for each in middles]
        shares = sum(divide(each.astype(sizes.dtype), each.sum(1, keepdims=True).astype(sizes.dtype)) for each in at)
        return push(lambda sizes, *_: jnp.where(shares > 0, shares * sizes, 0).sum(1) / 2)

    return with_derivative(rule, (lower + upper) / 2, sizes, lower, upper) / _NORMAL_MAD
