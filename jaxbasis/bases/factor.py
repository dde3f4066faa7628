"""Indicators of the levels of a categorical variable."""

import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbasis.bases import arguments
from jaxbasis.bases.stack import StackableTerm
from jaxbasis.core.arrays import is_traced
from jaxbasis.host.inputs import MOST_COLUMNS, check_columns
from jaxbasis.host.values import Column, as_array, is_missing


class Factor(StackableTerm):
    """An indicator for each level but the first.

    Args:
        col: the variable to read.
        levels: all the levels, the reference first. By default those that occur: in the order of a pandas
            categorical, otherwise sorted. Every dataset of a batch has the same levels.
    """

    levels: tuple[Any, ...] | None = eqx.field(static=True)
    spellings: tuple[str, ...] = eqx.field(static=True)
    """Of the levels. They tell apart factors whose levels are equal in Python, as 1, 1.0 and True are."""

    categorical: ClassVar[bool] = True
    label_fields: ClassVar[tuple[str, ...]] = ("cols", "levels", "spellings")

    def __init__(self, col: Column = None, *, levels: Sequence[Any] | None = None) -> None:
        self.cols = arguments.one_column("Factor", col)
        self.levels = None if levels is None else tuple(map(_plain, _flat_list(levels)))
        self.spellings = tuple(map(str, self.levels or ()))
        if self.levels is not None and (not self.levels or len(set(self.levels)) < len(self.levels)):
            raise ValueError(f"levels must list each level once, and at least one, not {levels!r}.")

    @property
    def is_bound(self) -> bool:
        return self.levels is not None

    @property
    def _levels(self) -> tuple[Any, ...]:
        if self.levels is None:
            raise ValueError(f"{self!r} has no levels yet: give levels=, or bind it to data.")
        return self.levels

    @property
    def size(self) -> int:
        return len(self._levels) - 1

    @property
    def level_names(self) -> tuple[str, ...]:
        return tuple(f"{self.labels[0]}[{level}]" for level in self.spellings)

    @property
    def names(self) -> tuple[str, ...]:
        return self.level_names[1:]

    def unlabelled(self) -> Self:
        return self._replace(cols=(None,), levels=tuple(range(len(self._levels))), spellings=())

    def row(self, *x: Array) -> Array:
        return (x[0] == jnp.arange(1, self.size + 1, dtype=x[0].dtype)).astype(x[0].dtype)

    def encode(self, *values: Any) -> tuple[Self, list[Any]]:
        name = self.describe(self.cols[0])
        array = as_array(name, values[0])
        if is_traced(array):
            return self, [self._traced_codes(name, array)]
        labels, index = _distinct(np.asarray(array))
        present = [label for label in labels if label is not None]
        if not self.levels and len(present) > MOST_COLUMNS:
            raise ValueError(
                f"{name} has {len(present):,} levels, and a fit has memory for at most {MOST_COLUMNS:,}. "
                "If they are groups, fit each as a dataset of a batch."
            )
        levels = self.levels or _in_order(name, present, values[0]) or (None,)
        codes: dict[Any, float] = {level: code for code, level in enumerate(levels)} | {None: np.nan}
        if array.dtype == np.float32:
            codes |= {np.float32(level).item(): codes[level] for level in levels if isinstance(level, float)}
        for label in present:
            if label not in codes:
                raise ValueError(f"{name} has the unknown level {label!r}. The levels are {list(levels)}.")
        coded = np.array([codes[label] for label in labels], np.float32)[index.ravel()].reshape(array.shape)
        return self._replace(levels=levels, spellings=tuple(map(str, levels))), [
            jnp.asarray(coded) if isinstance(array, jax.Array) else coded
        ]

    def _traced_codes(self, name: str, array: Array) -> Array:
        """An unknown level cannot raise in here. It becomes inf, which makes a fit INVALID and a prediction NaN."""
        if self.levels is None or any(isinstance(level, str) for level in self.levels):
            raise ValueError(f"{name} is traced, so Factor needs its numeric levels= in advance, not {self.levels}.")
        with jax.numpy_dtype_promotion("standard"):
            matches = array[..., None] == jnp.asarray(self.levels).reshape(*[1] * array.ndim, -1)
        codes = jnp.where(matches.any(-1), matches.argmax(-1).astype(np.float32), jnp.inf)
        return jnp.where(jnp.isnan(array), jnp.nan, codes)

    def settings(self) -> dict[str, Any]:
        return {}


def _flat_list(values: Any) -> list[Any]:
    if isinstance(values, str) or not hasattr(values, "__iter__"):
        raise TypeError(f"levels must be a sequence of levels, not {values!r}.")
    check_columns("Factor", operator.length_hint(values) - 1)
    return list(np.asarray(values) if isinstance(values, jax.Array) else values)


def _plain(label: Any) -> Any:
    """A label as a Python value, or None if it is missing."""
    if is_missing(label):
        return None
    if isinstance(label, np.datetime64):
        return label.astype("datetime64[us]").item()
    return label.item() if isinstance(label, np.generic) else label


def _distinct(array: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The distinct labels, and each element's position among them."""
    if array.dtype == object:
        seen: dict[Any, int] = {}
        index = np.fromiter((seen.setdefault(label, len(seen)) for label in array.flat), np.intp, array.size)
        return [_plain(label) for label in seen], index
    labels, index = np.unique(array, return_inverse=True)
    return [_plain(label) for label in labels], index


def _in_order(name: str, labels: list[Any], source: Any) -> tuple[Any, ...]:
    declared = getattr(getattr(source, "dtype", None), "categories", None)
    if declared is not None and hasattr(declared, "__len__"):
        return tuple(label for label in map(_plain, declared) if label in labels)
    try:
        return tuple(sorted(labels))
    except TypeError:
        raise TypeError(f"{name} mixes kinds of label that cannot be sorted: {labels[:6]}. Give levels=.") from None
