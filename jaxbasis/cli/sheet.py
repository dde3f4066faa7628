"""A table whose cells are text until their use is known."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from jaxbasis.cli import cells, dates, durations
from jaxbasis.cli.cells import Spelling
from jaxbasis.cli.thousands import Clues, Dots
from jaxbasis.host.values import FLAGS
from jaxbasis.tables.table import Table
from jaxbasis.tables.text import are_names, looks_dated

# Most columns hold only such numbers and blanks, and need none of the passes that follow. Eight digits may be a date.
_PLAIN = re.compile(r"(?:-?[0-9]{1,7}(?:\.[0-9]+)?)?")


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def _with_unique_names(frame: Any) -> tuple[Any, dict[str, str]]:
    """Columns that share a name gain their place in it. Also gives the old name for each new one."""
    counts = Counter(frame.columns)
    names = [name if counts[name] == 1 else f"{name} (column {i})" for i, name in enumerate(frame.columns, 1)]
    repeated = {new: old for new, old in zip(names, frame.columns, strict=True) if new != old}
    return frame.set_axis(names, axis=1) if repeated else frame, repeated


class Sheet(Table):
    """Columns that a file has already typed, as Parquet's are, stay so. `row_numbers` count as an editor does."""

    hint = " If the header is not the first row, pass --skip with the number of rows above it."
    say_wide = "pass --wide"

    def __init__(
        self,
        frame: Any,
        spelling: Spelling = Spelling(),  # noqa: B008
        row_numbers: Any = None,
        clues: Clues | None = None,
    ) -> None:
        """Without `clues`, the text came from no file, and a dot is taken as `spelling` says."""
        if isinstance(frame, pd.DataFrame):
            frame, self._repeated = _with_unique_names(frame)
        else:
            self._repeated = {}
        super().__init__(frame)
        self.spelling, self._parsed = spelling, {}
        self._dots = None if clues is None or spelling.marks_given else Dots(self.frame.to_native(), clues)
        self._verbatim = {self.find(name) for name in spelling.text}
        if row_numbers is not None:
            self.row_numbers = np.asarray(row_numbers)
        elif np.array_equal(self.row_numbers, np.arange(len(self))):
            self.row_numbers = self.row_numbers + 1

    def find(self, name: str) -> str | None:
        if name in self.names:
            return name
        for new, old in self._repeated.items():
            if _folded(old) == _folded(name):
                self._check_unique(new)
        alike = [each for each in self.names if _folded(each) == _folded(name)]
        return alike[0] if len(alike) == 1 else None

    def _check_unique(self, name: str) -> None:
        if name in self._repeated:
            raise ValueError(
                f"The table has more than one column named {self._repeated[name]!r}. Rename one.{self.hint}"
            )

    def take(self, rows: np.ndarray) -> "nw.DataFrame[Any]":
        # In UTC and without its zone, a time would look like another.
        parsed = {name: values for name, values in self._parsed.items() if not self.is_zoned(name)}
        return nw.from_native(self.frame.to_native().assign(**parsed).iloc[rows].reset_index(drop=True))

    def take_labels(self, rows: np.ndarray, names: Sequence[str]) -> "nw.DataFrame[Any]":
        taken = super().take_labels(rows, names).to_native()
        text = {name: pd.Series(self.labels(name)[rows], dtype=object) for name in names if self._is_raw(name)}
        return nw.from_native(taken.assign(**text))

    def labels(self, name: str, known: Collection[Any] = ()) -> np.ndarray:
        """Always text, so that a label is the same whichever kind of file it came from."""
        text = self._text(name)
        if self.find(name) not in self._verbatim:
            spelled = cells.to_labels(text.unique(), set(known), self.spelling.decimal, name)
            # As labels, 1 and 1.000 are one, unless the second is a thousand.
            if any(new != old and (old.endswith(".000") or new.endswith(".000")) for old, new in spelled.items()):
                self._check_dots(name)
            text = text.map(spelled)
        return np.where(text == "", np.array(None), text.to_numpy(object))

    def levels(self, name: str) -> list[Any]:
        self._check_unique(name)
        present = set(self.labels(name)) - {None}
        if self.column(name).dtype == nw.Categorical:
            declared = self._spelled(self.column(name).to_native().cat.categories.to_series())
            return [level for level in declared.unique() if level in present]
        levels = pd.Series(sorted(present), dtype=object)
        values = self._to_numbers(levels).fillna(durations.to_days(levels, self.spelling.elapsed))
        return list(levels.iloc[np.argsort(values.to_numpy(), kind="stable")])

    def _is_raw(self, name: str) -> bool:
        return self.column(name).dtype in (nw.String, nw.Object)

    def _text(self, name: str) -> Any:
        return self._spelled(self.column(name).to_native())

    def _spelled(self, column: Any) -> Any:
        text = column.astype(str).astype(object).where(column.notna(), "")
        if column.dtype.kind == "f":
            text = text.str.removesuffix(".0")
        text = text.map({each: cells.tidy(each) for each in text.unique()}).astype(object)
        return text.mask(text.isin([*self.spelling.missing, "#N/A"]), "")

    def _present(self, name: str) -> Any:
        text = self._text(name)
        return text[~text.str.casefold().isin([*cells.MISSING, cells.NONE])]

    def _check_dots(self, name: str) -> None:
        if self._dots is not None and self._is_raw(name):
            self._dots.check_column(self.column(name).name)

    def _to_numbers(self, text: Any) -> Any:
        return cells.to_numbers(text, self.spelling.decimal, self.spelling.thousands)

    def is_text(self, name: str) -> bool:
        if self.find(name) in self._verbatim:
            return True
        return self._are_names(name) if self._is_raw(name) else super().is_text(name)

    def _are_names(self, name: str) -> bool:
        text = self._present(name)
        return are_names(text) and self._formatted(text, f"column {name!r}") is None

    def is_zoned(self, name: str) -> bool:
        if not self._is_raw(name) and self.column(name).dtype != nw.Categorical:
            return super().is_zoned(name)
        text = self._present(name)
        if not dates.are_zoned(text, self.spelling) or self._are_names(name):
            return False
        return self.numbers(name).dtype.kind == "M"

    def numbers(self, name: str) -> np.ndarray:
        found = self.column(name).name
        self._check_unique(found)
        # Parquet's durations and decimals are typed, however the options say that text is spelled.
        if (native := self.column(name).to_native()).dtype.kind == "m":
            return (native / pd.Timedelta(days=1)).to_numpy(float)
        if pd.api.types.infer_dtype(native) == "decimal":
            return native.astype(float).to_numpy()
        if not self._is_raw(name):
            worded = self.column(name).dtype in (nw.Categorical, nw.Boolean)
            return self._parse(name) if worded else Table.numbers(self, name)
        if found not in self._parsed:
            self._check_dots(name)
            self._parsed[found] = self._parse(name)
        return self._parsed[found]

    def _parse(self, name: str) -> np.ndarray:
        spelling = self.spelling
        if spelling.decimal == "." and not (spelling.thousands or spelling.missing or spelling.date_format):
            written = list(map(str, self.column(name).to_native().tolist()))
            if all(map(_PLAIN.fullmatch, written)):
                return np.array([float(cell or "nan") for cell in written])
        text = self._present(name)
        flags = text.str.casefold().map(FLAGS).astype(float)
        flagged = 2 * flags.count() > len(text)
        values = flags if flagged else self._values(text, f"column {name!r}")
        if (unread := text[values.isna()]).size:
            raise ValueError(self._stray(name, unread.index[0], unread.iloc[0], values.dtype.kind == "M"))
        if not flagged and values.dtype.kind != "M":
            written = self._text(name)
            if (nones := written[written.str.casefold() == cells.NONE]).size:
                raise ValueError(self._stray(name, nones.index[0], nones.iloc[0]))
        return values.reindex(range(len(self))).to_numpy()

    def _formatted(self, text: Any, where: str) -> Any:
        """The dates, if most of the text follows --date-format."""
        values = dates.by_format(text, self.spelling, where) if self.spelling.date_format else text[:0]
        return values if 2 * values.count() > len(text) else None

    def _values(self, text: Any, where: str) -> Any:
        if (values := self._formatted(text, where)) is not None:
            return values
        values = self._to_numbers(text)
        numeric = text[values.notna()]
        days = durations.to_days(text[values.isna() | (text == "0")], self.spelling.elapsed).reindex(text.index)
        if days.count() > len(numeric) and days.count() >= sum(map(looks_dated, text[days.isna()])):
            if self.spelling.elapsed is None:
                durations.check(text, days, where)
            return days
        compact = (numeric.str.len() == 8).all() and 2 * numeric.str.fullmatch(dates.COMPACT).sum() > len(numeric)
        if compact or sum(map(looks_dated, text[values.isna()])) > len(numeric):
            return dates.to_dates(text, self.spelling, where)
        return values

    def _stray(self, name: str, row: int, value: Any, dated: bool = False) -> str:
        mend = f"Mend it, or pass --missing {value!r} if it marks a gap. For categories write factor({name})."
        if dated:
            mend = f"Check --day-first or --month-first, or pass a --date-format such as %b-%y or '%I:%M %p'. {mend}"
        elif cure := cells.cure(value):
            mend = cure
        elif value.casefold() == cells.NONE:
            mend = f"It may mean zero, or a gap. {mend}"
        elif row == 0 and not re.search(r"[\d#]", value):
            mend = f"If that row holds units, remove it. {mend}"
        return f"{self.place(name, row)} is {value!r}, which is not a {'date' if dated else 'number'}. {mend}"

    def headers(self) -> dict[str, Any]:
        names = pd.Series([self._repeated.get(name, name) for name in self.names], dtype=object)
        if self._dots is not None:
            self._dots.check(names, "the header")
        values = self._values(names, "the header").dropna()
        for position in values.index:
            self._check_unique(self.names[position])
        return dict(zip(names[values.index], values.to_numpy(), strict=True))
