"""A pytree as one array per dtype. For one small dataset, passing arrays costs more than computing with them."""

import functools
import math
from typing import Any

import jax
import numpy as np

Layout = tuple[Any, tuple[tuple[tuple[int, ...], str], ...]]
"""The pytree's structure, and each leaf's shape and dtype."""


@jax.tree_util.register_pytree_node_class
class Packed:
    def __init__(self, layout: Layout, arrays: Any) -> None:
        self.layout, self.arrays = layout, arrays

    def tree_flatten(self) -> tuple[Any, Layout]:
        return self.arrays, self.layout

    @classmethod
    def tree_unflatten(cls, layout: Layout, arrays: Any) -> "Packed":
        return cls(layout, arrays)


def pack(structure: Any, leaves: list[Any], xp: Any) -> Packed:
    groups: dict[str, list[Any]] = {}
    for leaf in leaves:
        groups.setdefault(leaf.dtype.char, []).append(leaf.ravel())
    layout = structure, tuple((leaf.shape, leaf.dtype.char) for leaf in leaves)
    return Packed(layout, tuple(xp.concatenate(group) for group in groups.values()))


def unpack(packed: Packed, arrays: Any) -> Any:
    structure, leaves = packed.layout
    return structure.unflatten([arrays[group][part].reshape(shape) for group, part, shape in _places(leaves)])


@functools.lru_cache(maxsize=1024)
def _places(leaves: tuple[tuple[tuple[int, ...], str], ...]) -> list[tuple[int, slice, tuple[int, ...]]]:
    ends: dict[str, int] = {}
    places = []
    for shape, kind in leaves:
        start = ends.get(kind, 0)
        ends[kind] = start + math.prod(shape)
        places.append((list(ends).index(kind), slice(start, ends[kind]), shape))
    return places


def to_host(packed: Packed) -> Any:
    # Read without waiting, an array whose kernel ran out of memory aborts the process. Waiting raises.
    return unpack(packed, [np.array(array.block_until_ready()) for array in packed.arrays])
