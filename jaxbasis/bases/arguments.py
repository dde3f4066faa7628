"""Checks of the arguments that bases have in common."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbasis.host.inputs import check_columns
from jaxbasis.host.values import Column, as_numbers, is_zoned


def is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool | np.timedelta64)


def one_column(owner: str, col: Any) -> tuple[Column]:
    if is_whole(col):
        return (int(col),)
    if col is None or isinstance(col, str):
        return (None if col is None else str(col),)
    raise TypeError(
        f"{owner}'s first argument says which variable it reads: a column's name, an index, or nothing. "
        f"It was a {type(col).__name__}. Pass other arguments by keyword."
    )


def several_columns(owner: str, cols: Any) -> tuple[Column, ...]:
    if isinstance(cols, str) or not hasattr(cols, "__len__"):
        return one_column(owner, cols)
    if len(cols) == 0:
        raise ValueError(f"{owner} was given no columns to read; it needs at least one.")
    check_columns(owner, len(cols))
    return tuple(one_column(owner, col)[0] for col in cols)


def count(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    if not is_whole(value):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    if value > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value}. More would take too much memory or time.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def floats(name: str, value: Any) -> Any:
    """A JAX array as it is. Anything else as a float64 copy, which `jnp.asarray` might cut to float32."""
    array = as_numbers(name, value)
    if isinstance(array, jax.Array):
        return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)
    return array.astype(np.float64)


def positive(name: str, value: Any) -> Any:
    array = floats(name, value)
    if isinstance(array, np.ndarray) and not np.all((array > 0) & np.isfinite(array)):
        raise ValueError(f"{name} must be positive and finite, not {value!r}.")
    return array


def interval(name: str, value: Any) -> tuple[Any, Any]:
    try:
        low, high = value
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a pair (low, high), not {value!r}.") from None
    low, high = floats(name, low), floats(name, high)
    on_host = isinstance(low, np.ndarray) and isinstance(high, np.ndarray)
    if on_host and not np.all((low < high) & np.isfinite(low) & np.isfinite(high)):
        raise ValueError(f"{name} must be finite with low < high, not {value!r}.")
    return low, high


def zones(variables: int, *places: Any) -> tuple[bool | None, ...]:
    """A term's `zoned`, from the knots, boundary or centres that it was given."""
    found = {is_zoned(each) for each in places if each is not None} - {None}
    if len(found) > 1:
        raise ValueError("Some of these times have a time zone and some have none. Give all a zone, or none.")
    return tuple(found) * variables
