"""The base class of every jaxbasis pytree, and the data of a call."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from jaxbasis.core.arrays import if_any

Tree = TypeVar("Tree")


class Module(eqx.Module):
    """An Equinox module with plain bound methods, compared by identity.

    Equinox turns a bound method into a pytree that hashes its arrays, so `jax.jit(fit.predict)` would fail.
    """

    __getattribute__ = object.__getattribute__
    __hash__ = object.__hash__
    __eq__ = object.__eq__  # pyright: ignore[reportAssignmentType]

    @classmethod
    def _of(cls, **fields: Any) -> Self:
        """An instance with every field given, unchecked. Each of Equinox's constructors adds 4% to a small fit."""
        instance = object.__new__(cls)
        vars(instance).update(fields)
        return instance

    def _replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, which skips the constructor's checks."""
        return self._of(**vars(self) | changes)


class Stackable(Module):
    """A module that may have a form for kernels, in which many like arrays are stacked into one."""

    def stacked(self) -> Any:
        """That form, or this very object if it has none."""
        return self

    def unstacked(self) -> Any:
        return self


def _is_stackable(node: Any) -> bool:
    return isinstance(node, Stackable)


def stacked(tree: Tree) -> Tree:
    """A pytree with its modules in their form for kernels, or the very same if none has one."""
    nodes, structure = jax.tree.flatten(tree, is_leaf=_is_stackable)
    changed = [node.stacked() if _is_stackable(node) else node for node in nodes]
    return tree if all(map(operator.is_, nodes, changed)) else structure.unflatten(changed)


def unstacked(tree: Tree) -> Tree:
    return jax.tree.map(lambda node: node.unstacked() if _is_stackable(node) else node, tree, is_leaf=_is_stackable)


class Data(NamedTuple):
    """The arrays of a call that have observations on their last axis.

    In a kernel each has two axes, and the first has length 1 where every dataset shares the array.
    """

    x: Sequence[Any]
    y: Any = None
    weights: Any = None
    offset: Any = None
    counts: Any = None
    """The weights again, if they count repeats of each row and are no precisions."""


def datasets(tree: Any) -> int:
    """How many datasets a kernel's pytree covers: 1 if all of it is shared."""
    return max((leaf.shape[0] for leaf in jax.tree.leaves(tree)), default=1)


def per_dataset(function: Any, *args: Any) -> Any:
    """Map a function of one dataset over a kernel's pytrees."""
    if datasets(args) == 1:
        return jax.tree.map(_with_batch, function(*jax.tree.map(_without_batch, args)))
    return vmap_datasets(function, args, 0)


def vmap_datasets(function: Any, args: Any, out_axes: Any) -> Any:
    leaves, structure = jax.tree.flatten(args)
    axes = [None if leaf.shape[0] == 1 else 0 for leaf in leaves]
    leaves = [_without_batch(leaf) if axis is None else leaf for leaf, axis in zip(leaves, axes, strict=True)]
    return jax.vmap(lambda *parts: function(*structure.unflatten(parts)), axes, out_axes)(*leaves)


# These take a third as long to trace as indexing does.
def _without_batch(leaf: Any) -> Any:
    return lax.squeeze(leaf, (0,))


def _with_batch(leaf: Any) -> Any:
    return lax.expand_dims(leaf, (0,))


def take_datasets(tree: Tree, index: Any) -> Tree:
    """Some of the datasets of a kernel's pytree."""
    return jax.tree.map(lambda leaf: leaf if leaf.shape[0] == 1 else leaf[index], tree)


def spread(tree: Tree, count: int) -> Tree:
    """A kernel's pytree with its shared leaves repeated for every dataset."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape[1:])), tree)


def choose(mask: Any, where_true: Tree, where_false: Tree) -> Tree:
    """`jnp.where` over the datasets of two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b), where_true, where_false)


def replace_where(mask: Any, rare: Callable[[], Tree], usual: Tree) -> Tree:
    """`usual`, with `rare()` for the datasets of the mask. That runs only if there are any."""
    return if_any(mask, lambda: choose(mask, rare(), usual), lambda: usual)


def choose_last(mask: Any, where_true: Tree, where_false: Tree) -> Tree:
    """The same for arrays that have their datasets on the last axis."""
    return jax.tree.map(lambda a, b: jnp.where(mask.reshape(*[1] * (a.ndim - 1), -1), a, b), where_true, where_false)
