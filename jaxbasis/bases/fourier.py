"""Sines and cosines."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbasis.bases import arguments
from jaxbasis.bases.ranges import finite_range
from jaxbasis.bases.stack import StackableTerm
from jaxbasis.bases.term import in_use
from jaxbasis.host.inputs import MOST_COLUMNS
from jaxbasis.host.values import Column


class Fourier(StackableTerm):
    """sin(2πkx / period) and cos(2πkx / period), in that order, for k = 1, …, `harmonics`.

    Args:
        col: the variable to read.
        harmonics: the highest k.
        period: in the units of x, or a time span if x holds dates.
    """

    harmonics: int = eqx.field(static=True)
    period: Any
    used: Any
    reach: Any

    array_axes: ClassVar[dict[str, int]] = {"period": 0, "used": 0, "reach": 0}
    fixed_fields: ClassVar[tuple[str, ...]] = ("period", "reach")
    conditions_only: ClassVar[bool] = True
    takes_origin: ClassVar[bool] = True

    def __init__(self, col: Column = None, *, harmonics: int, period: Any) -> None:
        self.cols = arguments.one_column("Fourier", col)
        self.harmonics = arguments.count("harmonics", harmonics, 1, MOST_COLUMNS // 2)
        self.period = arguments.positive("period", period)
        self.used = self.reach = None

    @property
    def size(self) -> int:
        return 2 * self.harmonics

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{wave}({self.labels[0]}){k}" for k in range(1, self.harmonics + 1) for wave in ("sin", "cos"))

    def valid(self) -> Array:
        return (self.period > 0) & jnp.isfinite(self.period)

    def _multiples(self) -> Array:
        return jnp.arange(1, self.harmonics + 1, dtype=self.period.dtype)

    def _waves(self, *summands: Any) -> tuple[Array, Array]:
        """The sines and cosines at a sum. The remainders are exact, so a large x costs no digits."""
        period = jnp.where(self.valid(), self.period, 1)
        angles = 2 * np.pi * self._multiples() * (sum(lax.rem(x, period) for x in summands) / period)
        return jnp.sin(angles), jnp.cos(angles)

    def row(self, *x: Array) -> Array:
        return jnp.stack(self._waves(*x, *(self.origin or ())), axis=1).ravel()

    def working_row(self, *x: Array) -> Array:
        return jnp.where(self.live(), jnp.stack(self._waves(*x), axis=1).ravel(), 0)

    def to_textbook(self, coef: Array) -> Array:
        if self.origin is None:
            return coef
        (sin, cos), a, b = self._waves(*self.origin), coef[1::2], coef[2::2]
        return jnp.concatenate([coef[:1], jnp.stack([a * cos + b * sin, b * cos - a * sin], axis=1).ravel()])

    def fill(self, summary: Any) -> Self:
        low, high = finite_range(lax.stop_gradient(summary[0]))
        return self._replace(reach=jnp.maximum(-low, high))

    def live(self) -> Array:
        return in_use(self.used, self.harmonics).repeat(2)

    def noise(self) -> Array:
        # With twelve points a period, the sixth sine is rounding error and nothing else.
        return (self._multiples() * (1 + self.magnitude(self.reach) / self.period)).repeat(2)

    @property
    def smooth_between_breaks(self) -> bool:
        return True

    def break_points(self) -> Array:
        return self.repeats_after() * self._multiples() / self.harmonics

    @property
    def is_periodic(self) -> bool:
        return True

    def repeats_after(self) -> Array:
        return jnp.where(self.valid(), self.period, 1)

    @property
    def movable(self) -> tuple[str, ...]:
        return ("period",)

    def after_step(self, field: str, step: Any) -> Array:
        # A step of 1 turns the highest harmonic by about a radian at the farthest x.
        return super().after_step(field, step / (1 + 2 * np.pi * self.harmonics * self.reach / self.period))

    @property
    def capacity(self) -> int:
        return self.harmonics

    def trimmed(self, capacity: int) -> Self:
        return self._replace(harmonics=capacity, used=None)
