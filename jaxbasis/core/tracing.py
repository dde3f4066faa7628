"""Tracing quickly, since that is most of the wait for a kernel that is not compiled.

Nearly every function of `jax.numpy` is a `jit` of its own, which is traced apart for each new shape. Kernels are traced
with `jit` disabled, which takes half as long and gives the same operations. That would unroll JAX's loops, so kernels
use those of `core.loops`.
"""

import functools
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jax

Function = TypeVar("Function", bound=Callable[..., Any])


def _with_jit(function: Any, enabled: bool) -> Any:
    @functools.wraps(function)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        with jax.disable_jit(not enabled):
            return function(*arguments, **keywords)

    return wrapped


def inlined(function: Function) -> Function:
    """For a function that only ever runs while something is being traced."""
    return _with_jit(function, False)


def as_written(function: Function) -> Function:
    """For code that may hold JAX's own loops, such as a user's function or an optax optimiser."""
    return _with_jit(function, True)


def standard_promotion(function: Function) -> Function:
    """Kernels mix flags with floats and broadcast on purpose, however strict the caller has asked JAX to be."""

    @functools.wraps(function)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            return function(*arguments, **keywords)

    return wrapped  # pyright: ignore[reportReturnType]


def traced_once(function: Function, static: tuple[int, ...] = ()) -> Function:
    """A function that kernels call often with the same shapes. Its trace, and its derivative's, are then reused."""
    return as_written(jax.jit(inlined(function), static_argnums=static))  # pyright: ignore[reportReturnType]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Tracing makes many objects and little garbage. Looking for that would take up to a third of its time."""
    # A thread that finds it paused by another leaves it to that one.
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
