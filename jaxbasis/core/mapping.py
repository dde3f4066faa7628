"""Mapping a function over a kernel's designs, so that what they share is computed once."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxbasis.core.arrays import is_traced, opaque
from jaxbasis.core.pytree import Tree, datasets, vmap_datasets


def per_design(function: Callable[..., Any], *args: Any) -> Any:
    """Map a kernel over arrays that start `(designs, responses)`. Results that all designs share stay shared."""
    structures = []

    def parted(*args: Any) -> tuple[list[Any], list[Any]]:
        leaves, structure = jax.tree.flatten(function(*args))
        structures.append(structure)
        pairs = list(zip(leaves, _vmaps_over(leaves)[0][1], strict=True))
        return [leaf if own else None for leaf, own in pairs], [None if own else leaf for leaf, own in pairs]

    own, shared = vmap_datasets(parted, args, (0, None))
    return structures[0].unflatten([b[None] if a is None else a for a, b in zip(own, shared, strict=True)])


def for_each_design(function: Callable[..., Any], *args: Any) -> Any:
    """Map a kernel that is written for one design, and has no use for responses."""
    if datasets(args) == 1:
        return function(*args)
    return jax.tree.map(lambda leaf: lax.squeeze(leaf, (1,)), per_design(function, *with_responses_axis(args)))


def with_responses_axis(tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: lax.expand_dims(leaf, (1,)), tree)


def mapped_responses(y: Any, design: Any) -> int:
    """How many responses the `vmap`s around this call give each design: those that map y and nothing of `design`."""
    traced = [leaf for leaf in jax.tree.leaves(design) if is_traced(leaf)]
    return math.prod(size for size, mapped in _vmaps_over([y, *traced]) if not any(mapped[1:])) if is_traced(y) else 1


def mapped_count(tree: Any) -> int:
    """How many times the `vmap`s around this call repeat it."""
    traced = [leaf for leaf in jax.tree.leaves(tree) if is_traced(leaf)]
    return math.prod(size for size, _ in _vmaps_over(traced)) if traced else 1


def maps_designs_alone(y: Any, design: Any) -> bool:
    """Whether some `vmap` around this call maps the `design` and not y."""
    traced = [leaf for leaf in jax.tree.leaves(design) if is_traced(leaf)]
    return bool(traced) and any(not mapped[0] for _, mapped in _vmaps_over([y, *traced]))


def _vmaps_over(leaves: list[Any]) -> list[tuple[int, list[bool]]]:
    """For each `vmap` that is tracing some of the arrays, from the innermost: its length, and which they are."""
    found = []

    @jax.custom_batching.custom_vmap
    def probe(flags: list[Any]) -> Any:
        return jnp.zeros((), bool)

    @probe.def_vmap
    def note(size: int, mapped: Any, flags: list[Any]) -> Any:
        found.append((size, mapped[0]))
        return probe(flags), False

    # Flags have no derivative, so this works under `grad` too.
    probe([opaque(leaf).astype(bool) for leaf in leaves])
    return found
