"""The rule that observations are the last axis and the axes before it are datasets."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxbasis.core.pytree import Tree

Shape = tuple[int, ...]

_OBSERVATIONS_LAST = (
    "Observations go on the last axis and datasets before it: transpose or ravel a column of values. "
    "For an (n, d) array of variables, say which to read, as in Linear([0, 1])."
)


def observations(arrays: Sequence[tuple[str, Any]], *, fitting: bool) -> int:
    """The length of the last axis, which all the named arrays must have."""
    for name, array in arrays:
        if array.ndim == 0:
            raise ValueError(f"{name} is a scalar, but must have shape (..., n), with a value per observation.")
    (first_name, first), n = arrays[0], arrays[0][1].shape[-1]
    for name, array in arrays:
        if array.shape[-1] != n:
            shapes = f"{first_name} has shape {first.shape} and {name} has shape {array.shape}"
            raise ValueError(f"{shapes}: their last axes differ. {_OBSERVATIONS_LAST}")
        if fitting and n == 1 and array.ndim > 1 and max(array.shape) > 1:
            raise ValueError(f"{name} has shape {array.shape}, a batch of one-point datasets. {_OBSERVATIONS_LAST}")
    return n


def common_batch(shapes: Sequence[tuple[str, Shape]], empty: bool = False) -> Shape:
    """The shape to which the named batch shapes broadcast. A result may be `empty`, but data to fit may not."""
    shapes = [(name, shape) for name, shape in shapes if shape]
    if not shapes:
        return ()
    listed = ", ".join(f"{name} {shape}" for name, shape in dict.fromkeys(shapes))
    try:
        batch = np.broadcast_shapes(*(shape for _, shape in shapes))
    except ValueError:
        raise ValueError(f"The dataset axes do not broadcast: {listed}. They must be equal or 1.") from None
    if 0 in batch and not empty:
        raise ValueError(f"There are no datasets: the dataset axes are {listed}.")
    return batch


def with_axes(array: Any, ndim: int) -> Any:
    """`array` with axes of length 1 put in front until it has `ndim`."""
    return array if array.ndim == ndim else array.reshape((1,) * (ndim - array.ndim) + array.shape)


def without_shared_axes(tree: Tree, batch_axes: int) -> Tree:
    """A pytree without those of its batch axes that broadcasting would put back."""

    def squeeze(leaf: Any) -> Any:
        ones = next((axis for axis in range(batch_axes) if leaf.shape[axis] != 1), batch_axes)
        return leaf.reshape(leaf.shape[ones:])

    return jax.tree.map(squeeze, tree)


def with_more_axes(tree: Tree, extra: int) -> Tree:
    return jax.tree.map(lambda leaf: with_axes(leaf, leaf.ndim + extra), tree) if extra else tree
