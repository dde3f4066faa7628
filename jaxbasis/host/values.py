"""Users' arrays, columns and dates as numbers."""

import datetime
import sys
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Column = str | int | None
"""What a term reads: a named column, a position on the last axis, or all of `x`."""

FLAGS = {"true": 1.0, "t": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "f": 0.0, "no": 0.0, "n": 0.0}

_DATES = (datetime.date, np.datetime64)
_SPANS = (datetime.timedelta, np.timedelta64)


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(value)


def is_missing(value: Any) -> bool:
    """Whether one element of an object array is None, NaN, NaT or pandas' NA."""
    equal = value == value
    return value is None or not (isinstance(equal, bool | np.bool_) and equal)


def as_array(name: str, value: Any) -> Any:
    """An array of any dtype, without a copy where `value` already is one. Masked entries become missing."""
    if type(value) is np.ndarray or isinstance(value, jax.Array):
        return value
    if isinstance(value, np.ma.MaskedArray):
        kind = value.dtype.kind
        blank = np.nan if kind in "fiub" else value.dtype.type("NaT") if kind in "mM" else np.array(None)
        return np.where(np.ma.getmaskarray(value), blank, value.data)
    listed = isinstance(value, list | tuple)
    try:
        if listed and value and not np.isscalar(value[0]) and _holds(value, (jax.Array, np.ma.MaskedArray)):
            parts = [as_array(name, part) for part in value]
            return (jnp if _holds(parts, jax.Array) else np).stack(parts)
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular. Pad datasets of different lengths with NaN.") from error
    # NumPy would spell a NaN among strings as "nan".
    return np.asarray(value, dtype=object) if listed and array.dtype.kind == "U" else array


def _holds(values: Any, kinds: Any) -> bool:
    return any(_holds(v, kinds) if isinstance(v, list | tuple) else isinstance(v, kinds) for v in values)


def as_numbers(name: str, value: Any) -> Any:
    """A real array with NaN for what is missing, dates in days since 1970 and time spans in days."""
    array = as_array(name, value)
    if isinstance(array, jax.Array):
        if jnp.iscomplexobj(array):
            raise TypeError(f"{name} is complex; fit its real and imaginary parts as two datasets.")
        return array
    if array.dtype == object:
        array = _from_objects(name, array)
    if array.dtype.kind in "mM":
        return _in_days(name, array)
    if array.dtype.kind not in "fiub":
        hint = " For categories use Factor." if array.dtype.kind in "UST" else ""
        raise TypeError(f"{name} has dtype {array.dtype}, but must hold real numbers or dates.{hint}")
    return array


def as_response(value: Any) -> Any:
    """As `as_numbers`, but words for two outcomes, such as "yes" and "no", are 1 and 0."""
    array = as_array("y", value)
    return as_numbers("y", array if (flags := as_flags(array)) is None else flags)


def as_flags(array: Any) -> np.ndarray | None:
    """None unless the array holds words, and each is one of the `FLAGS`."""
    if array.dtype.kind not in "OUT":
        return None
    words = [
        None if is_missing(each) else each.strip().casefold() if isinstance(each, str) else "" for each in array.flat
    ]
    if not any(words) or not all(word is None or word in FLAGS for word in words):
        return None
    return np.array([FLAGS.get(word or "", np.nan) for word in words]).reshape(array.shape)


def is_zoned(value: Any) -> bool | None:
    """Whether dates have a time zone. None if `value` holds no dates."""
    # As pandas and xarray, Polars, and Arrow declare it.
    kinds = getattr(value, "dtype", None), getattr(value, "type", None)
    if getattr(kinds[0], "kind", "O") in "fiubV":
        return None
    if any(getattr(kind, "tz", None) or getattr(kind, "time_zone", None) for kind in kinds):
        return True
    if (array := as_array("x", value)).dtype != object:
        return False if array.dtype.kind == "M" else None
    first = next((each for each in array.flat if not is_missing(each)), None)
    return _has_zone(first) if isinstance(first, _DATES) else None


def _has_zone(value: Any) -> bool:
    return getattr(value, "tzinfo", None) is not None


def _from_objects(name: str, array: np.ndarray) -> np.ndarray:
    values: list[Any] = [None if is_missing(value) else value for value in array.flat]
    first = next((value for value in values if value is not None), None)
    if isinstance(first, _DATES):
        if any(_has_zone(value) != _has_zone(first) for value in values if isinstance(value, _DATES)):
            raise ValueError(f"{name} mixes times with and without a time zone. Give every time its zone.")
        values = [v.astimezone(datetime.UTC).replace(tzinfo=None) if _has_zone(v) else v for v in values]
    for value in values:
        if isinstance(value, str | bytes):
            raise TypeError(f"{name} holds the text {value!r}, but must hold numbers or dates. For text use Factor.")
    dtype = "datetime64[us]" if isinstance(first, _DATES) else "timedelta64[us]" if isinstance(first, _SPANS) else float
    try:
        return np.array(values, dtype=dtype).reshape(array.shape)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of numbers or dates, not of {type(first).__name__}.") from error


def _in_days(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "M":
        # Months and years differ in length, so those dates go by their first day.
        array = array - np.datetime64(0, "D")
    elif np.datetime_data(array.dtype)[0] in ("Y", "M"):
        raise ValueError(f"{name} is in months or years, which vary in length. Give it in days, such as 365.25.")
    return np.asarray(array / np.timedelta64(1, "D"))


def pick(x: Any, column: Column) -> Any:
    """The variable of `x` that a term reads, still in the caller's form."""
    names = column_names(x)
    if names is not None and column in names:
        return x[column]
    if isinstance(column, str):
        if names is None:
            kind = type(x).__name__
            raise TypeError(f"The basis reads column {column!r}, so x must be a mapping or data frame, not {kind}.")
        raise ValueError(f"x has no column {column!r}. Its columns are {names}.")
    if names is not None and (column is None or isinstance(x, Mapping)):
        raise TypeError(f"x has the columns {names}: give each term a column's name, as in Linear({names[0]!r}).")
    if column is None:
        return x
    if names is not None and -len(names) <= column < len(names):
        return x[names[column]]
    array = as_array("x", x)
    if array.ndim == 0 or not -array.shape[-1] <= column < array.shape[-1]:
        raise ValueError(f"The basis reads x[..., {column}], but x has shape {array.shape}; it must be (..., n, d).")
    return array[..., column]


def column_names(x: Any) -> list[Any] | None:
    if isinstance(x, Mapping):
        return list(x)
    if isinstance(x, np.ndarray):
        return None if x.dtype.names is None else list(x.dtype.names)
    names = getattr(x, "column_names", None) or getattr(x, "columns", None)
    return None if names is None else list(names)
