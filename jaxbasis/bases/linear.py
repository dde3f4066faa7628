"""The variables themselves."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.bases import arguments
from jaxbasis.bases.ranges import extent, finite_range
from jaxbasis.bases.term import Term
from jaxbasis.core.arrays import matmul
from jaxbasis.host.values import Column


class Linear(Term):
    """One column per variable.

    Args:
        cols: the variable to read, or a sequence of them.
    """

    shift: Any
    scale: Any

    array_axes: ClassVar[dict[str, int]] = {"shift": 1, "scale": 1}
    takes_origin: ClassVar[bool] = True

    def __init__(self, cols: Column | Sequence[Column] = None) -> None:
        self.cols = arguments.several_columns("Linear", cols)
        self.origin = self.shift = self.scale = None

    @property
    def size(self) -> int:
        return len(self.cols)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.labels)

    def row(self, *x: Array) -> Array:
        return jnp.stack(x) + self.offset(None)

    def fill(self, digest: Any) -> Self:
        low, high = finite_range(lax.stop_gradient(jnp.stack(digest)))
        # Subtracting the value nearest to 0 costs no other value a digit, however far off an outlier lies.
        return self._replace(shift=jnp.clip(0, low, high), scale=extent(low, high))

    def working_row(self, *x: Array) -> Array:
        return (jnp.stack(x) - self.shift) / self.scale

    def to_textbook(self, coef: Array) -> Array:
        slopes = coef[1:] / self.scale
        return jnp.concatenate([coef[:1] - matmul(slopes, self.shift + self.offset(None)), slopes])

    def noise(self) -> Array:
        return self.magnitude(self.shift, None) / self.scale

    def moved(self, by: Sequence[Any]) -> Self:
        return self._replace(shift=None, scale=None)
