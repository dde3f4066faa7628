"""The variables themselves."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.bases import arguments
from jaxbasis.bases.basis import Variables
from jaxbasis.bases.ranges import extent, finite_range
from jaxbasis.bases.stack import StackableTerm
from jaxbasis.core.arrays import matmul, stack_last
from jaxbasis.core.variables import FEW, as_matrix
from jaxbasis.host.values import Column, as_array, column_names


class Linear(StackableTerm):
    """One column per variable.

    Args:
        cols: the variable to read, or a sequence of them. `...` is every column of a table or an `(..., n, d)` array.
    """

    shift: Any
    scale: Any
    every: bool = eqx.field(static=True)
    """Whether it was asked to read every column. Until it meets x, `cols` then holds the ellipsis."""

    array_axes: ClassVar[dict[str, int]] = {"shift": 1, "scale": 1}
    fixed_fields: ClassVar[tuple[str, ...]] = ("shift", "scale")
    conditions_only: ClassVar[bool] = True
    takes_origin: ClassVar[bool] = True

    def __init__(self, cols: Column | Sequence[Column] | EllipsisType = None) -> None:
        self.every = cols is ...
        self.cols: Any = (...,) if self.every else arguments.several_columns("Linear", cols)
        self.shift = self.scale = None

    def reading(self, x: Any) -> Self:
        if not self.every:
            return self
        names = column_names(x)
        shape = () if names is not None else as_array("x", x).shape
        if not self.is_bound:
            cols = names if names is not None else range(shape[-1]) if len(shape) > 1 else [None]
            return self._replace(cols=arguments.several_columns("Linear(...)", cols))
        if isinstance(self.cols[0], int) and shape and shape[-1] != self.size:
            raise ValueError(f"Linear(...) was bound to {self.size} columns, but x has shape {shape}.")
        return self

    @property
    def is_bound(self) -> bool:
        return self.cols[0] is not ...

    @property
    def has_size(self) -> bool:
        return self.is_bound

    @property
    def size(self) -> int:
        if not self.is_bound:
            raise ValueError("Linear(...) has no columns until it meets x. Bind it first, as in basis.bind(x).")
        return len(self.cols)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.labels[: self.size])

    def row(self, *x: Array) -> Array:
        return self.columns([each[None] for each in x])[:, 0]

    def columns(self, x: Variables) -> Array:
        return jax.vmap(jnp.add, (1, None), 1)(as_matrix(x), self.offset(None))

    def summarise_all(self, x: Variables) -> Any:
        return finite_range(lax.stop_gradient(as_matrix(x)))

    def fill(self, summary: Any) -> Self:
        low, high = summary
        # Subtracting the value nearest to 0 costs no other value a digit, however far off an outlier lies.
        return self._replace(shift=jnp.clip(0, low, high), scale=extent(low, high))

    def working_columns(self, x: Variables) -> Array:
        return (as_matrix(x) - self.shift[:, None]) / self.scale[:, None]

    def to_textbook(self, coef: Array) -> Array:
        slopes = coef[1:] / self.scale
        return jnp.concatenate([coef[:1] - matmul(slopes, self.shift + self.offset(None)), slopes])

    def noise(self) -> Array:
        return self.magnitude(self.shift, None) / self.scale

    @property
    def piece_degree(self) -> int:
        return 1

    def __repr__(self) -> str:
        return "Linear(...)" if self.every else super().__repr__()

    def moved(self, by: Sequence[Any]) -> Self:
        return self._replace(shift=None, scale=None)

    def stacked(self) -> Self:
        if self.origin is None or len(self.cols) <= FEW:
            return self
        return self._replace(origin=stack_last(*self.origin))

    def unstacked(self) -> Self:
        origin: Any = self.origin
        return (
            self
            if isinstance(origin, tuple | None)
            else self._replace(origin=tuple(origin[..., j] for j in range(self.size)))
        )
