"""A table whose cells are text until their use is known."""

import re
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from jaxbasis.cli import cells
from jaxbasis.tables.table import Table, is_code, looks_numeric


class Spelling(NamedTuple):
    """How a file writes its values."""

    decimal: str = "."
    thousands: str | None = None
    day_first: bool | None = None
    missing: tuple[str, ...] = ()


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


class Sheet(Table):
    """Columns that a file has already typed, as Parquet's are, stay so. `row_numbers` count as an editor does."""

    hint = " If the header is not the first row, pass --skip with the number of rows above it."
    say_wide = "pass --wide"

    def __init__(self, frame: Any, spelling: Spelling = Spelling(), row_numbers: Any = None) -> None:  # noqa: B008
        super().__init__(frame)
        self.spelling, self._parsed = spelling, {}
        self.row_numbers = self.row_numbers + 1 if row_numbers is None else np.asarray(row_numbers)

    def find(self, name: str) -> str | None:
        if name in self.names:
            return name
        alike = [each for each in self.names if _folded(each) == _folded(name)]
        return alike[0] if len(alike) == 1 else None

    def take(self, rows: np.ndarray) -> "nw.DataFrame[Any]":
        return nw.from_native(self.frame.to_native().assign(**self._parsed).iloc[rows].reset_index(drop=True))

    def labels(self, name: str) -> np.ndarray:
        """Always text, so that a label is the same whichever kind of file it came from."""
        text = self._text(name)
        return np.where(text == "", np.array(None), text.to_numpy(object))

    def levels(self, name: str) -> list[Any]:
        if not self._is_raw(name) and self.column(name).dtype == nw.Categorical:
            return list(map(str, Table(self.frame).levels(self.column(name).name)))
        levels = pd.Series(super().levels(name), dtype=object)
        values = self._to_numbers(levels)
        return list(levels.iloc[np.argsort(values.to_numpy(), kind="stable")])

    def _is_raw(self, name: str) -> bool:
        return self.column(name).dtype in (nw.String, nw.Object)

    def _text(self, name: str) -> Any:
        column = self.column(name).to_native()
        text = column.astype(str).astype(object).where(column.notna(), "")
        return text.mask(text.isin(self.spelling.missing), "")

    def _present(self, name: str) -> Any:
        text = self._text(name)
        return text[~text.str.casefold().isin(cells.MISSING)]

    def _to_numbers(self, text: Any) -> Any:
        return cells.to_numbers(text, self.spelling.decimal, self.spelling.thousands)

    def is_text(self, name: str) -> bool:
        if not self._is_raw(name):
            return super().is_text(name)
        text = self._present(name)
        codes = text.map(is_code).astype(bool)
        if codes.any() and text.str.isdigit().all():
            return True
        return 2 * (text.map(looks_numeric).astype(bool) & ~codes | cells.is_date(text)).sum() < len(text)

    def numbers(self, name: str) -> np.ndarray:
        found = self.column(name).name
        if not self._is_raw(name):
            return Table.numbers(self, name) if self.column(name).dtype != nw.Categorical else self._parse(name)
        if found not in self._parsed:
            self._parsed[found] = self._parse(name)
        return self._parsed[found]

    def _parse(self, name: str) -> np.ndarray:
        text = self._present(name)
        values = self._values(text, f"column {name!r}")
        if (unread := text[values.isna()]).size:
            raise ValueError(self._stray(name, unread.index[0], unread.iloc[0], values.dtype.kind == "M"))
        return values.reindex(range(len(self))).to_numpy()

    def _values(self, text: Any, where: str) -> Any:
        values = self._to_numbers(text)
        if cells.is_date(text[values.isna()]).sum() > values.notna().sum():
            return cells.to_dates(text, self.spelling.day_first, where)
        return values

    def _stray(self, name: str, row: int, value: Any, dated: bool = False) -> str:
        mend = f"Mend it, or pass --missing {value!r} if it marks a gap. For categories write factor({name})."
        if dated:
            mend = f"Mend it, check --day-first or --month-first, or pass --missing {value!r} if it marks a gap."
        elif re.fullmatch(r"[-+−]?[0-9]*(?:[,.'’\s][0-9]+)+", value):
            mend = "Say how numbers are written: --decimal , for 1,5 or --thousands , for 1,500."
        return f"{self.place(name, row)} is {value!r}, which is not a {'date' if dated else 'number'}. {mend}"

    def headers(self) -> dict[str, Any]:
        names = pd.Series(self.names, dtype=object)
        values = self._values(names, "the header").dropna()
        return dict(zip(names[values.index], values.to_numpy(), strict=True))
