"""The map of a kernel over several designs, each of which has several responses."""

import math
from typing import Any

import jax
import numpy as np

from jaxbasis.core.arrays import opaque
from jaxbasis.core.mapping import per_design, with_responses_axis
from jaxbasis.core.pytree import Data, spread
from jaxbasis.host import sources
from jaxbasis.host.call import Call
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.sizes import chunk_length

# Responses are split into blocks no shorter than this, each of which has its design factored.
_FEWEST_RESPONSES = 1024


def map_designs(call: Call, kernel: Kernel, parameters: Any, data: Data, cost: float) -> Any:
    """As `Call.map`, but the kernel's y is `(designs, responses, n)`, and its other arrays have a row for each design.

    Its results start `(designs, responses)`, where either may be shared.
    """
    positions = _positions(call, call.length * math.ceil(cost) * call.dtype.itemsize)
    in_order = np.array_equal(positions.ravel(), np.arange(call.count))
    count = positions.shape[1]

    def pick(leaf: Any, index: np.ndarray) -> Any:
        if leaf.shape[0] == 1 and index.ndim == 1:
            return leaf
        if not call.traced:
            return sources.Picked(leaf, index)
        if in_order:
            return leaf[::count] if index.ndim == 1 else spread(leaf, call.count).reshape(*index.shape, -1)
        return spread(leaf, call.count)[opaque(index)]

    def flat(leaf: Any) -> Any:
        if leaf.shape[:2] == (1, 1):
            return leaf[0]
        for axis, length in enumerate(positions.shape):
            leaf = leaf if leaf.shape[axis] == length else leaf.repeat(length, axis)
        rows = leaf.reshape(positions.size, *leaf.shape[2:])
        return rows if in_order else rows[opaque(places) if call.traced else places]

    places = np.empty(call.count, np.intp)
    places[positions.ravel()] = np.arange(positions.size)
    parameters, designs = jax.tree.map(lambda leaf: pick(leaf, positions[:, 0]), (parameters, data._replace(y=None)))
    if call.shares_y and len(positions) == call.designs:
        first = tuple(slice(None if size == 1 else 1) for size in call.design_batch)
        y = data.y.reshape(*call.batch, -1)[first].reshape(1, count, -1)
    else:
        y = pick(data.y, positions)
    return jax.tree.map(flat, call.map(kernel, parameters, designs._replace(y=y), cost=cost * count))


def map_each_design(call: Call, kernel: Kernel, parameters: Any, data: Data, cost: float) -> Any:
    """The same for a kernel that is written for one design and its responses."""
    return map_designs(call, Kernel(each_design, (kernel,)), parameters, data, cost)


def each_design(parameters: Any, data: Data, kernel: Kernel) -> Any:
    """A kernel of one design and its responses, as one for `map_designs`."""
    parameters, designs = with_responses_axis((parameters, data._replace(y=None)))
    return per_design(kernel, parameters, designs._replace(y=data.y))


def _positions(call: Call, bytes_each: int) -> np.ndarray:
    """The datasets' places in the flat batch, a row for each block of responses. The last block may repeat some."""
    order = np.argsort([size == 1 for size in call.design_batch], kind="stable")
    positions = np.arange(call.count).reshape(call.batch).transpose(order).reshape(call.designs, -1)
    most = max(chunk_length(call.responses, bytes_each), _FEWEST_RESPONSES)
    blocks = -(-call.responses // most)
    return np.pad(positions, [(0, 0), (0, -call.responses % blocks)], mode="edge").reshape(call.designs * blocks, -1)
