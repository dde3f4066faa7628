"""The parts of a basis that hold arrays."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax

from jaxbasis.bases.basis import Basis
from jaxbasis.bases.fixed import FixedField, fixed_values


class HasArrays(Basis):
    """A basis that holds arrays of its own: a term, or a `Penalised`."""

    array_axes: ClassVar[dict[str, int]] = {}
    """For each field that holds arrays, how many last axes belong to one dataset."""
    fixed_fields: ClassVar[tuple[str, ...]] = ()
    """Those of them that training leaves alone, unless they were given as JAX arrays."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in cls.fixed_fields:
            setattr(cls, name, FixedField(name, getattr(cls, name, dataclasses.MISSING)))

    def core_axes(self) -> dict[str, Any]:
        return self.array_axes

    def map_arrays(self, function: Callable[[str, Any, int], Any]) -> Self:
        """Apply `function(field, array, axes)`, where the last `axes` of the array belong to one dataset."""
        changes = {}
        for field, axes in (self.core_axes() | {"origin": 0}).items():
            if (value := getattr(self, field, None)) is not None:
                arrays, structure = jax.tree.flatten(value)
                each = axes if isinstance(axes, tuple) else [axes] * len(arrays)
                changes[field] = structure.unflatten(
                    [function(field, *pair) for pair in zip(arrays, each, strict=True)]
                )
        return self._replace(**changes)

    @abstractmethod
    def in_users_terms(self) -> Self:
        """Without what only suits the call that bound it."""

    def with_fixed_fields(self, given: Any = None) -> Self:
        return self._replace(**fixed_values(self, given))

    def with_plain_fields(self) -> Self:
        changes = {name: value for name in self.fixed_fields if (value := getattr(self, name)) is not None}
        return self._replace(**changes) if changes else self
