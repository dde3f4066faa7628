"""Iterating on a batch in which each dataset stops by its own test."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.core.pytree import Tree, choose, choose_last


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
        index = jnp.flatnonzero(active, size=block, fill_value=active.argmax())
        at = (..., index) if last else index
        moved = advance(index, jax.tree.map(lambda leaf: leaf[at], state))
        return jax.tree.map(lambda old, new: old.at[at].set(new), state, moved)

    return lax.while_loop(lambda state: going(state).any(), step, state)
