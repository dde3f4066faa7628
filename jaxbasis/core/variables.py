"""The variables of a call. Many are held in a block or two, so that a kernel's size does not grow with their number."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# More variables, or like terms, than these are stacked. That costs a copy.
FEW = 8


@jax.tree_util.register_pytree_node_class
class Stacked(Sequence[Any]):
    """A sequence of `(..., n)` variables, as the rows of `(..., k, n)` blocks. Each block has them in their order."""

    def __init__(self, homes: tuple[int, ...], blocks: Sequence[Any]) -> None:
        self.homes, self.blocks = homes, blocks
        """Each variable's block."""

    def tree_flatten(self) -> tuple[Sequence[Any], tuple[int, ...]]:
        return self.blocks, self.homes

    @classmethod
    def tree_unflatten(cls, homes: tuple[int, ...], blocks: Sequence[Any]) -> "Stacked":
        return cls(homes, blocks)

    @classmethod
    def of(cls, variables: Sequence[Any], stack: Callable[[list[Any]], Any]) -> "Stacked":
        """Those of one shape go in one block. Variables that are stacked already stay as they are."""
        if isinstance(variables, Stacked):
            return variables
        shapes = list(dict.fromkeys(variable.shape for variable in variables))
        blocks = [stack([variable for variable in variables if variable.shape == shape]) for shape in shapes]
        return cls(tuple(shapes.index(variable.shape) for variable in variables), blocks)

    @classmethod
    def joined(cls, parts: Sequence[Any]) -> "Stacked":
        """Of a traced call's variables, `(batch, n)`, and whole blocks of them, `(batch, k, n)`."""
        lone = cls.of([part for part in parts if part.ndim == 2], functools.partial(jnp.stack, axis=1))
        each, homes, blocks = iter(lone.homes), [], list(lone.blocks)
        for part in parts:
            homes += [next(each)] if part.ndim == 2 else [len(blocks)] * part.shape[1]
            blocks += [] if part.ndim == 2 else [part]
        return cls(tuple(homes), blocks)

    def __len__(self) -> int:
        return len(self.homes)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return take(self, range(len(self))[index])
        block, row = self.blocks[self.homes[index]], self.homes[:index].count(self.homes[index])
        return lax.index_in_dim(block, row, block.ndim - 2, keepdims=False)


def take(x: Sequence[Array], positions: Sequence[int]) -> Sequence[Array]:
    if isinstance(x, Stacked) and positions == range(len(x)):
        return x
    if not isinstance(x, Stacked) or len(positions) <= FEW:
        return [x[position] for position in positions]
    homes, chosen = np.array(x.homes), np.array(positions)
    used, new_homes = np.unique(homes[chosen], return_inverse=True)
    rows = [(np.cumsum(homes == home) - 1)[chosen[homes[chosen] == home]] for home in used]
    blocks = [in_order(x.blocks[home], own, -2) for home, own in zip(used, rows, strict=True)]
    return Stacked(tuple(new_homes.tolist()), blocks)


def in_order(array: Any, order: np.ndarray, axis: int = 0) -> Any:
    """`take` along an axis, and a mere slice where that will do."""
    is_run = len(order) and (np.diff(order) == 1).all()
    return array[(slice(None),) * (axis % array.ndim) + (slice(order[0], order[-1] + 1) if is_run else order,)]


def as_matrix(x: Sequence[Array]) -> Array:
    """One dataset's variables, a row each."""
    if not isinstance(x, Stacked):
        return jnp.stack(x)
    if len(x.blocks) == 1:
        return x.blocks[0]
    return in_order(jnp.concatenate(x.blocks), np.argsort(np.argsort(x.homes, kind="stable")))


def flags_like(x: Sequence[Array], flags: Sequence[bool]) -> Sequence[Array]:
    """For each variable, an array of its shape that is all 1 or all 0."""
    if not isinstance(x, Stacked):
        return type(x)(map(jnp.full_like, x, flags))  # pyright: ignore[reportCallIssue]
    columns = [np.array(flags)[np.equal(x.homes, home)][None, :, None] for home in range(len(x.blocks))]
    return Stacked(x.homes, list(map(jnp.full_like, x.blocks, columns)))


def masked(x: Sequence[Array], used: Array) -> Sequence[Array]:
    """The variables of a batch, with NaN at the rows that are not `used`."""
    return jax.tree.map(lambda array: jnp.where(used[:, None] if array.ndim > 2 else used, array, jnp.nan), x)


def everywhere(test: Callable[[Any], Any], tree: Any) -> Any:
    """Where an elementwise test holds of all the variables and other arrays in a pytree, which broadcast."""
    found = []
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Stacked)):
        found += [test(block).all(-2) for block in node.blocks] if isinstance(node, Stacked) else [test(node)]
    return functools.reduce(operator.and_, found)
