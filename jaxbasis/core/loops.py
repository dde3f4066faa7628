"""JAX's loops, which stay loops in a kernel that is `inlined`, and one in which each dataset stops by its own test."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.core.arrays import anywhere, first_flagged, if_any
from jaxbasis.core.platform import arranged_for, platform
from jaxbasis.core.pytree import Tree, choose, choose_last, replace_where, spread, take_datasets
from jaxbasis.core.tracing import as_written, inlined


@as_written
def scan(step: Callable[..., Any], state: Any, inputs: Any = None, **options: Any) -> tuple[Any, Any]:
    return lax.scan(inlined(step), state, inputs, **options)


def recurrence(
    step: Callable[..., Any], state: Any, inputs: Any, reverse: bool = False, most: int = sys.maxsize
) -> tuple[Any, Any]:
    """A scan over a few columns, with steps that are elementwise across datasets. It unrolls the `most` at a time."""
    length = len(jax.tree.leaves(inputs)[0])
    trips = -(-length // most) if 0 < length <= platform().unrolled else 0
    return scan(step, state, inputs, reverse=reverse, unroll=length // trips if trips else 1)


@as_written
def while_loop(going: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    return lax.while_loop(inlined(going), inlined(step), state)


@as_written
def fori_loop(start: int, stop: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
    return lax.fori_loop(start, stop, inlined(step), state)


@as_written
def map(function: Callable[[Any], Any], inputs: Any) -> Any:
    return lax.map(inlined(function), inputs)


Advance = Callable[[Any, Any], Any]
"""From the index of some datasets and their state, to their next state."""


def until_done(advance: Advance, going: Callable[[Tree], Array], state: Tree, block: int, last: bool = False) -> Tree:
    """Repeat `advance` until no dataset is still going, so that a few slow ones hold up no crowd.

    Every array of the state has all the datasets on its first axis, or else on its `last`. An accelerator steps them
    all at once, until no more than a `block` of stragglers is left.
    """
    if not platform().is_accelerator or block >= len(going(state)):
        return in_blocks(advance, going, state, block, last)
    state = while_loop(lambda state: anywhere(going(state).sum() > block), _of_all(advance, going, last), state)
    # Any loop inside has only a block to step, and compiling it twice again would not repay.
    with arranged_for(dataclasses.replace(platform(), least_block=sys.maxsize)):
        return if_any(going(state), lambda: in_blocks(advance, going, state, block, last), lambda: state)


def in_blocks(advance: Advance, going: Callable[[Tree], Array], state: Tree, block: int, last: bool = False) -> Tree:
    """The same on one `block` at a time, in which those that finish leave their places to others."""

    def step(state: Tree) -> Tree:
        if block >= len(active := going(state)):
            return _of_all(advance, going, last)(state)
        index = first_flagged(active, block)
        moved = advance(index, jax.tree.map(lambda leaf: leaf[(..., index) if last else index], state))
        if platform().is_accelerator:
            # Its threads would race to write the dataset that fills up the block.
            index = jnp.where((index == index[0]) & (jnp.arange(block) > 0), len(active), index)
        return jax.tree.map(lambda old, new: old.at[(..., index) if last else index].set(new), state, moved)

    return while_loop(lambda state: going(state).any(), step, state)


def _of_all(advance: Advance, going: Callable[[Tree], Array], last: bool) -> Callable[[Tree], Tree]:
    return lambda state: (choose_last if last else choose)(going(state), advance(slice(None), state), state)


def block_of(count: int, numbers: int) -> int:
    """For `until_done`: how many of the datasets take a step together, if each has about so many numbers."""
    return max(count // 8, platform().least_block // numbers, 1)


def redo_where(mask: Array, function: Callable[..., Tree], arguments: Any, usual: Tree, numbers: int) -> Tree:
    """`usual`, with `function(*arguments)` for the datasets of the mask, each of which has about so many numbers.

    An accelerator works that out for those datasets alone, in a way that has no derivative.
    """
    if not platform().is_accelerator or (block := block_of(len(mask), numbers)) >= len(mask):
        return replace_where(mask, lambda: function(*arguments), usual)
    return if_any(mask, lambda: redo_in_blocks(mask, function, arguments, usual, block), lambda: usual)


def redo_in_blocks(mask: Array, function: Callable[..., Tree], arguments: Any, usual: Tree, block: int) -> Tree:
    """The same, a `block` at a time. What all datasets share in `usual` stays as it is."""
    leaves, structure = jax.tree.flatten(usual)
    own = {position: leaf for position, leaf in enumerate(leaves) if len(leaf) > 1}

    def advance(index: Any, state: Any) -> Any:
        found = structure.flatten_up_to(function(*take_datasets(arguments, index)))
        return spread(({position: found[position] for position in own}, jnp.zeros(1, bool)), len(state[1]))

    own, _ = in_blocks(advance, lambda state: state[1], (own, mask), block)
    return structure.unflatten([own.get(position, leaf) for position, leaf in enumerate(leaves)])
