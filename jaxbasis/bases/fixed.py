"""Keeping a boundary, a period or a scale out of an optimiser's reach.

In the bases that users hold, each array of such a field is a `Fixed`, which reads as the array itself. Kernels get
plain arrays, so that a new value compiles nothing.
"""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxbasis.core.arrays import is_readable, is_traced


class _Constant:
    """An array as part of a pytree's structure."""

    def __init__(self, array: Any) -> None:
        self.array = np.asarray(array)

    def _key(self) -> tuple[Any, ...]:
        return self.array.dtype, self.array.shape, self.array.tobytes()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Constant) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return repr(self.array)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Fixed:
    """An array that is no leaf of its pytree. If it is traced, or has datasets to map over, a leaf with gradient 0."""

    constant: _Constant | None = dataclasses.field(default=None, metadata={"static": True})
    leaf: Any = None
    carrier: Any = None
    """Passes on a traced array's derivative in the x that it came from. Its own value has no effect."""

    @classmethod
    def of(cls, array: Any, axes: int) -> "Fixed":
        if is_traced(array):
            return cls(leaf=array, carrier=array - lax.stop_gradient(array))
        return cls(_Constant(array)) if array.ndim == axes and is_readable(array) else cls(leaf=array)

    @property
    def array(self) -> Any:
        if self.constant is not None:
            return self.constant.array
        array = lax.stop_gradient(self.leaf) if is_traced(self.leaf) else self.leaf
        return array + (self.carrier - lax.stop_gradient(self.carrier)) if is_traced(self.carrier) else array


def plain(value: Any) -> Any:
    """A field's array, or its tuple of them."""
    return value.array if type(value) is Fixed else tuple(map(plain, value)) if type(value) is tuple else value


class FixedField:
    """A descriptor, for a field that may hold a `Fixed`."""

    def __init__(self, name: str, default: Any) -> None:
        self.name, self.default = name, default

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        value = self.default if instance is None else vars(instance).get(self.name, self.default)
        if value is dataclasses.MISSING:
            raise AttributeError(self.name)
        return plain(value)

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self.name] = value


def fixed_values(owner: Any, given: Any = None) -> dict[str, Any]:
    """The `fixed_fields` of a term, as users hold them. What was `given` to it as a JAX array stays free to train."""

    def fix(name: str, value: Any, asked: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(fix(name, *pair) for pair in zip(value, asked or [None] * len(value), strict=True))
        free = value is None or isinstance(asked, jax.Array)
        return value if free else Fixed.of(value, owner.core_axes()[name])

    before = {} if given is None else vars(given)
    return {name: fix(name, getattr(owner, name), before.get(name)) for name in owner.fixed_fields}
