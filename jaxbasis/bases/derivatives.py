"""Derivatives in x: which variable is meant, and how they are taken."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from jaxbasis.bases import arguments
from jaxbasis.core.variables import flags_like
from jaxbasis.host.values import Column

# Each order doubles the code that is compiled.
_MOST_ORDER = 10

Evaluate = Callable[[Sequence[Array]], tuple[Array, Array]]
"""From x to values at each point, and the points at which the basis is broken."""


def read_derivative(bases: Sequence[Any], derivative: Any, wrt: Column) -> tuple[int, Column]:
    """The order, and the variable."""
    if (order := arguments.count("derivative", derivative, 0, _MOST_ORDER)) == 0:
        return order, None
    terms = [term for basis in bases for term in basis.terms if not term.categorical]
    numeric = list(dict.fromkeys(col for term in terms for col in term.cols))
    if not numeric:
        raise ValueError(f"{bases[0]!r} reads no numeric variable, so it has no derivative.")
    if wrt not in numeric and (wrt is not None or len(numeric) != 1):
        raise ValueError(f"wrt is {wrt!r}, but must name the variable of the derivative: one of {numeric}.")
    return order, wrt if wrt in numeric else numeric[0]


def variables_along(basis: Any, order: int, wrt: Column) -> tuple[bool, ...]:
    """Which of the basis's variables are the one that the derivative is taken in."""
    return tuple(bool(order) and col == wrt and not term.categorical for term in basis.terms for col in term.cols)


def differentiated(function: Evaluate, order: int, along: tuple[bool, ...]) -> Evaluate:
    """Each value depends on its own point alone, so moving all points at once gives every derivative."""
    if order == 0:
        return function

    def once(x: Sequence[Array]) -> tuple[Array, Array]:
        return jax.jvp(function, (x,), (flags_like(x, along),), has_aux=True)[1:]

    return differentiated(once, order - 1, along)
