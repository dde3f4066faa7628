"""A result as a pytree whose leaves all have its whole batch shape, though it holds once what its datasets share."""

import functools
import pickle
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np

from jaxbasis.core.arrays import is_readable, namespace


@dataclass(frozen=True)
class _Layout:
    structure: Any
    shared: tuple[tuple[int, ...], ...] = field(compare=False)
    """For each leaf, the batch axes along which it was repeated, counted from the last. Results that differ in this can
    be mapped together, so it is only a hint."""

    def to_bytes(self) -> bytes:
        """For `jax.export`. A structure of Equinox modules does not survive pickling, but the modules do."""
        return pickle.dumps((self.structure.unflatten(range(len(self.shared))), self.shared))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        skeleton, shared = pickle.loads(data)
        return cls(jax.tree.structure(skeleton), shared)


class BatchedTree(ABC):
    """`vmap`, `scan` and `tree.map` need every leaf to have every dataset. On the host, the repeats are only views."""

    def __init__(self, contents: Any) -> None:
        """The arrays of `contents` start with an axis per batch axis, of length 1 where the datasets share them."""
        self._given: tuple[_Layout, Sequence[Any]] | None = None
        self._held = self._contents = contents

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)
        jax.export.register_pytree_node_serialization(
            cls,
            serialized_name=f"jaxbasis.{cls.__name__}",
            serialize_auxdata=_Layout.to_bytes,
            deserialize_auxdata=_Layout.from_bytes,
        )

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The batch shape: `()` for one dataset."""

    @property
    def _mappable(self) -> Any:
        """The contents in the form whose arrays are to be repeated."""
        return self._held

    def _flatten(self) -> tuple[Sequence[Any], _Layout]:
        if self._given is not None:
            return self._given[1], self._given[0]
        (leaves, structure), batch = jax.tree.flatten(self._mappable), self.shape
        shared = tuple(tuple(i - len(batch) for i, size in enumerate(batch) if a.shape[i] != size) for a in leaves)
        whole = [
            namespace(leaf).broadcast_to(leaf, batch + leaf.shape[len(batch) :]) if axes else leaf
            for leaf, axes in zip(leaves, shared, strict=True)
        ]
        return whole, _Layout(structure, shared)

    @classmethod
    def _unflatten(cls, layout: _Layout, leaves: Sequence[Any]) -> Self:
        """The leaves may be anything, such as the axes of a `vmap`, so nothing looks at them yet."""
        result = object.__new__(cls)
        result._given = layout, tuple(leaves)
        return result

    @functools.cached_property
    def _held(self) -> Any:
        """The contents, perhaps with their repeats."""
        assert self._given is not None
        return self._given[0].structure.unflatten(self._given[1])

    @functools.cached_property
    def _contents(self) -> Any:
        """The contents without those of the repeats that can be seen to be repeats still."""
        assert self._given is not None
        (layout, leaves), axes = self._given, len(self.shape)
        pairs = zip(leaves, layout.shared, strict=True)
        return layout.structure.unflatten([_once(leaf, [axes + i for i in own if -i <= axes]) for leaf, own in pairs])

    def __reduce__(self) -> Any:
        return type(self), (self._contents,)


def _once(leaf: Any, axes: Sequence[int]) -> Any:
    if not axes or not is_readable(leaf) or not leaf.size:
        return leaf
    values = np.asarray(leaf)
    first = values[tuple(slice(1) if axis in axes else slice(None) for axis in range(values.ndim))]
    if (
        any(values.strides[axis] for axis in axes)
        and not ((values == first) | (values != values) & (first != first)).all()
    ):
        return leaf
    # What is kept must not be a tracer, even if it is first asked for under `jit`.
    with jax.ensure_compile_time_eval():
        return jax.device_put(first) if isinstance(leaf, jax.Array) else first.copy()
