"""A caller's data frame, read a column at a time."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from jaxbasis.host.labels import check_indexes
from jaxbasis.host.values import as_flags, as_numbers, is_missing, is_zoned
from jaxbasis.tables.text import are_names, looks_measured, looks_numeric


def as_objects(values: list[Any]) -> np.ndarray:
    return np.fromiter((None if is_missing(value) else value for value in values), object, len(values))


def listing(values: Any, most: int = 8) -> str:
    values = list(values)
    return ", ".join(map(repr, values[:most])) + (f" and {len(values) - most:,} more" if len(values) > most else "")


def _declared_order(column: "nw.Series[Any]") -> list[Any] | None:
    native = column.to_native()
    if getattr(getattr(native, "type", None), "ordered", False):
        return [level for chunk in native.chunks for level in chunk.dictionary.to_pylist()]
    order: Any = getattr(getattr(native, "dtype", None), "categories", None)
    return order.to_list() if hasattr(order, "__len__") else None


class Table:
    """What a column holds depends on its use: a group's label stays as it is, and a spline's variable is a number."""

    hint = ""
    """What else may be to blame when a column is not found."""
    say_wide = "pass wide=True"

    def __init__(self, native: Any) -> None:
        frame: Any = nw.from_native(native, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        if not isinstance(frame, nw.DataFrame):
            raise TypeError(f"table must be a pandas, Polars or Arrow table, not a {type(native).__name__}.")
        self.row_numbers = np.arange(len(frame))
        self._index = index = nw.maybe_get_index(frame)
        if index is not None:
            native = frame.to_native()
            # Row numbers are not data, but any other index is.
            kept = index.dtype.kind not in "iu" or index.name is not None
            if not kept and index.is_unique:
                self.row_numbers = index.to_numpy()
            kept = kept and not set(index.names) & set(native.columns)
            frame = nw.from_native(native.reset_index(drop=not kept).rename(columns=str))
        self.frame: nw.DataFrame[Any] = frame
        self.names: list[str] = list(frame.columns)

    def __len__(self) -> int:
        return len(self.frame)

    def find(self, name: str) -> str | None:
        return name if name in self.names else None

    def column(self, name: str) -> "nw.Series[Any]":
        if (found := self.find(name)) is None:
            raise ValueError(f"The table has no column {name!r}. Its columns are {listing(self.names)}.{self.hint}")
        return self.frame.get_column(found)

    def place(self, name: str, row: int) -> str:
        return f"Row {self.row_numbers[row]} of column {name!r}"

    def take(self, rows: np.ndarray) -> "nw.DataFrame[Any]":
        return nw.maybe_reset_index(self.frame[rows])

    def take_labels(self, rows: np.ndarray, names: Sequence[str]) -> "nw.DataFrame[Any]":
        taken = self.take(rows)
        return taken.select(**{name: taken.get_column(self.find(name) or name) for name in names})

    def labels(self, name: str, known: Collection[Any] = ()) -> np.ndarray:
        """Python's values, with None for what is missing. A file's text is matched to the labels that are `known`."""
        return as_objects(self.column(name).to_list())

    def levels(self, name: str) -> list[Any]:
        """The labels that occur, in the declared order if there is one."""
        column, present = self.column(name), set(self.labels(name)) - {None}
        if (order := _declared_order(column)) is not None:
            return [level for level in dict.fromkeys(order) if level in present]
        return sorted(present, key=lambda level: (isinstance(level, str), level))

    def is_text(self, name: str) -> bool:
        """Whether the column is a factor where a formula does not say."""
        dtype = self.column(name).dtype
        if dtype.is_numeric() or dtype.is_temporal():
            return False
        if dtype in (nw.Categorical, nw.Enum, nw.Boolean):
            return True
        labels = self.labels(name)
        present = labels[labels != np.array(None)]
        if not any(isinstance(each, str | bool) for each in present):
            return False
        if not are_names(present):
            self.numbers(name)
        return True

    def is_zoned(self, name: str) -> bool:
        """Whether the column holds times with a time zone."""
        return bool(is_zoned(self.column(name).to_native()))

    def _stray(self, name: str, row: int, value: Any) -> str:
        mend = f"Convert the column to numbers or dates, or write factor({name}) if it holds categories."
        return f"{self.place(name, row)} is the text {value!r}. {mend}"

    def numbers(self, name: str) -> np.ndarray:
        """Floats, or dates in UTC, with NaN or NaT for what is missing."""
        column = self.column(name)
        if column.dtype.is_numeric():
            return column.cast(nw.Float64).to_numpy().astype(float, copy=False)
        if column.dtype.is_temporal():
            values = column.to_numpy()
            if values.dtype.kind == "M":
                return values.astype("datetime64[us]")
        labels = self.labels(name)
        texts = [row for row, value in enumerate(labels) if isinstance(value, str)]
        if texts and (flags := as_flags(labels)) is not None:
            return flags
        if texts:
            row = next((row for row in texts if not looks_measured(labels[row])), texts[0])
            raise ValueError(self._stray(name, row, labels[row]))
        values = as_numbers(f"Column {name!r}", labels)
        if any(hasattr(value, "year") for value in labels):
            return (values * 86_400e6).round().astype("datetime64[us]")
        return values

    def per_row(self, name: str, value: Any) -> np.ndarray:
        """An argument that is one number, or one for each row."""
        if self._index is not None and np.shape(value) == (len(self),):
            check_indexes("The table", self._index.to_series(), name, value)
        values = np.asarray(as_numbers(name, value), float)
        if values.shape not in ((), (len(self),)):
            raise ValueError(f"{name} must be a column's name or {len(self):,} numbers, not of shape {values.shape}.")
        return np.broadcast_to(values, len(self))

    def headers(self) -> dict[str, Any]:
        """The columns' names that spell a number or a date, with its value."""
        found = {}
        for name in filter(looks_numeric, self.names):
            try:
                found[name] = np.datetime64(name, "us") if re.match(r"\d{4}-", name) else float(name)
            except ValueError:
                raise ValueError(f"The header {name!r} must be a plain number, or a date as 2024-01-31.") from None
        return found
