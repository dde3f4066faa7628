"""JAX's loops, which stay loops in a kernel that is `inlined`, and one in which each dataset stops by its own test."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

from jaxbasis.core.arrays import first_flagged
from jaxbasis.core.pytree import Tree, choose, choose_last
from jaxbasis.core.tracing import as_written, inlined


@as_written
def scan(step: Callable[..., Any], state: Any, inputs: Any = None, **options: Any) -> tuple[Any, Any]:
    return lax.scan(inlined(step), state, inputs, **options)


@as_written
def while_loop(going: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    return lax.while_loop(inlined(going), inlined(step), state)


@as_written
def fori_loop(start: int, stop: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
    return lax.fori_loop(start, stop, inlined(step), state)


@as_written
def map(function: Callable[[Any], Any], inputs: Any) -> Any:
    return lax.map(inlined(function), inputs)


def until_done(
    advance: Callable[[Any, Tree], Tree], going: Callable[[Tree], Array], state: Tree, block: int, last: bool = False
) -> Tree:
    """Repeat `advance(index, state at index)` on a `block` of the datasets that are still going.

    Those that finish leave their places to others, so a few slow ones hold up no crowd. Every array of the state has
    all the datasets on its first axis, or else on its `last`.
    """

    def step(state: Tree) -> Tree:
        active = going(state)
        if block >= len(active):
            return (choose_last if last else choose)(active, advance(slice(None), state), state)
        index = first_flagged(active, block)
        at = (..., index) if last else index
        moved = advance(index, jax.tree.map(lambda leaf: leaf[at], state))
        return jax.tree.map(lambda old, new: old.at[at].set(new), state, moved)

    return while_loop(lambda state: going(state).any(), step, state)
