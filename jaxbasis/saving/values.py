"""Arrays, labels and users' parameters in JSON. What JSON has no type for is `{kind: content}`."""

import datetime
import decimal
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Functions = Mapping[str, Callable[..., Any]]

# What else a factor's level may be: its type, and how it is written and read.
_LABELS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "span": (datetime.timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda t: datetime.timedelta(*t)),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
}


class Refusal(ValueError):
    """What there is to say of a file that is sound, after its name. Any other error means that it is damaged."""


def unknown(what: str, name: Any) -> Refusal:
    return Refusal(f"holds the {what} {name!r}, which this jaxbasis does not have. Upgrade it.")


class Writer:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._functions: dict[str, Any] = {}

    def fields(self, source: Any, names: Mapping[str, str]) -> dict[str, Any]:
        """`names` gives the attribute for each key. One that is None is left out."""
        values = {key: getattr(source, name) for key, name in names.items()}
        return {key: self.value(value) for key, value in values.items() if value is not None}

    def value(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            self.arrays.append(np.asarray(value))
            return {"jax_array" if isinstance(value, jax.Array) else "array": len(self.arrays)}
        if value is None or isinstance(value, str | int | float):
            return value
        if type(value) is tuple:
            return list(map(self.value, value))
        if type(value) is list:
            return {"list": list(map(self.value, value))}
        if type(value) is dict and all(isinstance(key, str) for key in value):
            return {"dict": {key: self.value(each) for key, each in value.items()}}
        for kind, (label, write, _) in _LABELS.items():
            if isinstance(value, label):
                return {kind: write(value)}
        if callable(value):
            name = getattr(value, "__name__", "fn")
            if self._functions.setdefault(name, value) is not value:
                raise ValueError(f"Two different functions are called {name}. Give each its own name.")
            return {"function": name}
        raise TypeError(f"{value!r} cannot be saved: a file has no way to hold a {type(value).__name__}.")


class Reader:
    def __init__(self, arrays: list[np.ndarray], functions: Functions) -> None:
        self._arrays, self._functions = arrays, functions
        # Without x64, JAX would round a float64 fit.
        self._fits_jax = all(jax.dtypes.canonicalize_dtype(each.dtype) == each.dtype for each in arrays)

    def fields(self, record: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
        return {name: self.value(record.get(key)) for key, name in names.items()}

    def value(self, written: Any) -> Any:
        if isinstance(written, list):
            return tuple(map(self.value, written))
        if not isinstance(written, dict):
            return written
        ((kind, content),) = written.items()
        if kind in ("array", "jax_array"):
            array = self._arrays[content - 1]
            return jnp.asarray(array) if kind == "jax_array" and self._fits_jax else array
        if kind == "list":
            return list(map(self.value, content))
        if kind == "dict":
            return {key: self.value(each) for key, each in content.items()}
        if kind != "function":
            return _LABELS[kind][2](content)
        if content not in self._functions:
            raise Refusal(f"holds a function's name, but no code. Pass functions={{{content!r}: its function}}.")
        return self._functions[content]
