"""Results as one `.npz` file: a format version, a JSON outline of the pytree, its arrays, and a checksum.

Nothing is pickled, and loading builds only the classes listed here. The names of those and of their fields are the
format: to change one, raise `VERSION` and convert the older outline in `read`.
"""

import dataclasses
import datetime
import decimal
import hashlib
import json
import math
import os
import secrets
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbasis.bases import basis, model, penalised_products, ridge
from jaxbasis.bases.bspline import BSpline
from jaxbasis.bases.custom import Custom
from jaxbasis.bases.factor import Factor
from jaxbasis.bases.fourier import Fourier
from jaxbasis.bases.linear import Linear
from jaxbasis.bases.natural_spline import NaturalSpline
from jaxbasis.bases.polynomial import Polynomial
from jaxbasis.bases.pspline import PSpline
from jaxbasis.bases.rbf import RBF
from jaxbasis.bases.truncated_power import TruncatedPower
from jaxbasis.core.pytree import Module
from jaxbasis.engine import estimate
from jaxbasis.engine.select import Winners
from jaxbasis.engine.verdict import Verdict
from jaxbasis.likelihood.criteria import Statistics
from jaxbasis.results.fit import Fit
from jaxbasis.results.selection import Members, Selection
from jaxbasis.solvers.solver import Progress

VERSION = 1

_CLASSES: dict[str, Any] = {
    each.__name__: each
    for group in (
        (Fit, Selection, Members, Winners, Verdict, Statistics, Progress, model.Model, model.Tuning),
        (estimate.Reported, estimate.Estimate, estimate.Frame, estimate.Smoothing),
        (Linear, Polynomial, TruncatedPower, BSpline, NaturalSpline, PSpline, RBF, Fourier, Factor, Custom),
        (basis.Sum, basis.Product, ridge.Ridge, ridge.Textbook, penalised_products.Tensor, penalised_products.Varying),
    )
    for each in group
}
# What else a factor's level may be: its type, and how it is written and read.
_LEVELS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "span": (datetime.timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda t: datetime.timedelta(*t)),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
}

Place = str | os.PathLike[str]
Functions = Mapping[str, Callable[..., Any]]


class _Refusal(ValueError):
    """An error that says all there is to say, where any other means that the file is damaged."""


def load(path: Place, functions: Functions | None = None) -> Any:
    """The `Fit` or `Selection` that `save` wrote to `path`.

    Args:
        path: the file.
        functions: for each `Custom` term, its `fn` under that function's name, since a file holds no code.
    """
    return read(path, functions)[0]


def save(results: Any, path: Place, notes: Any = None) -> None:
    """Write a result, or a tuple of them, and any notes that JSON can hold."""
    arrays: list[np.ndarray] = []
    outline = json.dumps({"results": _outline(results, arrays, {}), "notes": notes}).encode()
    arrays.insert(0, np.frombuffer(outline, np.uint8))
    entries: dict[str, Any] = {"format_version": np.array(VERSION), "checksum": np.array(_checksum(arrays))}
    entries |= {f"array_{index}": array for index, array in enumerate(arrays)}
    with atomically(path) as draft, draft.open("wb") as file:
        np.savez(file, **entries)


def read(path: Place, functions: Functions | None = None) -> tuple[Any, Any]:
    """The results and the notes."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > os.fstat(file.fileno()).st_size:
                    raise ValueError("it claims to hold more than its own size")
                if (version := int(_entry(archive, "format_version"))) > VERSION:
                    raise _Refusal(f"{path} has format {version}, newer than this jaxbasis's {VERSION}. Upgrade it.")
                arrays = [_entry(archive, f"array_{index}") for index in range(len(archive.namelist()) - 2)]
                if _checksum(arrays) != _entry(archive, "checksum") or version < 1:
                    raise ValueError("its contents have changed")
            outline = json.loads(arrays[0].tobytes())
            return _build(outline["results"], arrays[1:], functions or {}), outline["notes"]
        except _Refusal:
            raise
        except Exception as error:
            raise ValueError(f"{path} is damaged, or was not saved by jaxbasis: {error}") from error


@contextmanager
def atomically(path: Place) -> Iterator[Path]:
    """Yields a place to write, which becomes `path` only once all is written."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    draft = target.with_name(f".{secrets.token_hex(8)}{target.suffix}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _entry(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as entry:
        np.lib.format.read_magic(entry)
        shape, _, dtype = np.lib.format.read_array_header_1_0(entry)
        if math.prod(shape) * dtype.itemsize > archive.getinfo(f"{name}.npy").file_size:
            raise ValueError(f"it claims an array of shape {shape}, which is more than it holds")
        entry.seek(0)
        return np.lib.format.read_array(entry, allow_pickle=False)


def _checksum(arrays: list[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _outline(value: Any, arrays: list[np.ndarray], functions: dict[str, Any]) -> Any:
    """A JSON value as itself, and anything else as `[kind, content]`."""

    def each(fields: Any) -> dict[str, Any]:
        return {name: _outline(field, arrays, functions) for name, field in fields.items()}

    kind = type(value).__name__
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        arrays.append(np.asarray(value))
        return ["jax" if isinstance(value, jax.Array) else "numpy", len(arrays) - 1]
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) in (tuple, list):
        return [kind, [_outline(item, arrays, functions) for item in value]]
    if type(value) is range:
        return [kind, len(value)]
    if type(value) is Custom:
        name = getattr(value.fn, "__name__", "fn")
        if functions.setdefault(name, value.fn) is not value.fn:
            raise ValueError(f"Two Custom terms have different functions called {name}. Give each a name of its own.")
        return [kind, each(vars(value) | {"fn": name})]
    if _CLASSES.get(kind) is type(value):
        return [kind, each(vars(value) if isinstance(value, Module) else value._asdict())]
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return [kind, each(value)]
    for name, (level, write, _) in _LEVELS.items():
        if isinstance(value, level):
            return [name, write(value)]
    raise TypeError(f"{value!r} cannot be saved: a file has no way to hold a {kind}.")


def _build(outline: Any, arrays: list[np.ndarray], functions: Functions) -> Any:
    if not isinstance(outline, list):
        return outline
    kind, content = outline
    if kind in ("numpy", "jax"):
        # Without x64, JAX would round a float64 fit.
        as_jax = kind == "jax" and all(jax.dtypes.canonicalize_dtype(each.dtype) == each.dtype for each in arrays)
        return jnp.asarray(arrays[content]) if as_jax else arrays[content]
    if kind in ("tuple", "list"):
        items = [_build(item, arrays, functions) for item in content]
        return tuple(items) if kind == "tuple" else items
    if kind == "range":
        return range(content)
    if kind in _LEVELS:
        return _LEVELS[kind][2](content)
    fields = {name: _build(field, arrays, functions) for name, field in content.items()}
    if kind == "dict":
        return fields
    if kind == "Custom":
        if (name := fields["fn"]) not in functions:
            raise _Refusal(f"The file holds a Custom term, but no code. Pass functions={{{name!r}: its function}}.")
        fields["fn"] = functions[name]
    if not issubclass(made := _CLASSES[kind], Module):
        return made(**fields)
    return made._of(**{field.name: fields[field.name] for field in dataclasses.fields(made)})
