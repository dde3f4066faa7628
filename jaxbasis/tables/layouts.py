"""Long and wide tables, each seen as one observation a row."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from jaxbasis.tables.formula import Formula
from jaxbasis.tables.frames import beside
from jaxbasis.tables.table import Table, listing
from jaxbasis.tables.text import split_zone

# Throughout a column, NA is what R writes for one that is empty.
_BLANKS = ("", "nan", "NA")


def keys_of(table: Table, names: Sequence[str], known: Sequence[tuple[Any, ...]] = ()) -> list[tuple[Any, ...]]:
    columns = [table.labels(name, {key[i] for key in known} - {None}) for i, name in enumerate(names)]
    return list(zip(*columns, strict=True)) if names else [()] * len(table)


def _is_empty(table: Table, name: str) -> bool:
    column = table.column(name)
    return all(null or str(cell).strip() in _BLANKS for cell, null in zip(column, column.is_null(), strict=True))


class Long:
    """A dataset for each combination of labels, in order of appearance. A missing label is a label like any other."""

    owners: np.ndarray
    """The dataset of each observation."""
    datasets: "nw.DataFrame[Any] | None"
    """The labels of each dataset, or None if the table is a single one."""

    def __init__(self, table: Table, by: Sequence[str]) -> None:
        self.table, self.rows = table, slice(None)
        self.is_text, self.levels = table.is_text, table.levels
        self.owners, self.datasets = np.zeros(len(table), np.intp), None
        if by:
            seen: dict[Any, int] = {}
            self.owners = np.fromiter((seen.setdefault(key, len(seen)) for key in keys_of(table, by)), np.intp)
            self.datasets = table.take_labels(np.unique(self.owners, return_index=True)[1], by)

    def labels(self, name: str, known: Collection[Any] = ()) -> np.ndarray:
        return self.table.labels(name, known)[self.rows]

    def numbers(self, name: str) -> np.ndarray:
        return self.table.numbers(name)[self.rows]

    def is_zoned(self, name: str) -> bool:
        return self.table.is_zoned(name)

    def place(self, name: str, row: int) -> str:
        return self.table.place(name, row)


class _Wide(Long):
    """The `spread` columns, one after another, make up the response."""

    def __init__(self, table: Table, by: Sequence[str], response: str, spread: list[str]) -> None:
        super().__init__(table, by)
        self.response, self.spread = response, spread
        self.rows = np.tile(np.arange(len(table)), len(spread))

    def numbers(self, name: str) -> np.ndarray:
        if name == self.response:
            return np.concatenate([self.table.numbers(each) for each in self.spread])
        return super().numbers(name)

    def place(self, name: str, row: int) -> str:
        column, row = divmod(row, len(self.table))
        return self.table.place(name if name != self.response and self.table.find(name) else self.spread[column], row)


class ByColumn(_Wide):
    """A dataset in each column that has no other use."""

    def __init__(self, table: Table, by: Sequence[str], response: str, used: Sequence[str]) -> None:
        taken = {table.find(name) for name in (*by, *used)}
        if not (spread := [name for name in table.names if name not in taken]):
            raise ValueError(f"A wide table needs columns to fit besides {listing(table.names)}.")
        super().__init__(table, by, response, spread)
        groups = self.owners.max() + 1
        self.owners = np.add.outer(np.arange(len(spread)) * groups, self.owners).ravel()
        each = None if self.datasets is None else self.datasets[np.tile(np.arange(groups), len(spread))]
        self.datasets = beside(each, {"dataset": np.repeat(spread, groups)}, table.frame.implementation)
        for name in spread:
            try:
                table.numbers(name)
            except ValueError:
                if table.is_text(name):
                    mend = "Remove it, or group by it if it tells datasets apart."
                    raise ValueError(f"Column {name!r} holds text, so it is no dataset. {mend}") from None
                raise


class ByRow(_Wide):
    """A dataset in each row, with the values of `variable` as headers. Rows that `by` labels alike are pooled."""

    def __init__(self, table: Table, by: Sequence[str], response: str, variable: str, used: Sequence[str]) -> None:
        taken = {table.find(name) for name in (*by, *used)}
        self.variable, self.values = variable, {k: v for k, v in table.headers().items() if k not in taken}
        if len(self.values) < 2 or len(set(map(type, self.values.values()))) > 1:
            raise ValueError(
                f"The table has no column {variable!r}, and its headers are not all numbers or all dates that could "
                f"be its values. They are {listing(table.names)}.{table.hint}"
            )
        others = [name for name in table.names if name not in self.values and name not in taken]
        # A column with nothing in it, such as one kept for notes, is neither a label nor data.
        rest = [name for name in others if not _is_empty(table, name)]
        for name in rest:
            # Among the values, or with digits like theirs, a column of numbers is data under a damaged header.
            suspect = table.names.index(name) > table.names.index(next(iter(self.values))) or re.search(r"\d\d", name)
            if re.match(r"\W*\d", name) or (suspect and not table.is_text(name)):
                # Grouping by that column alone would pool the rows that the others tell apart.
                mend = f"Mend it, or remove its column, or group by all of {listing([*by, *rest])}."
                raise ValueError(f"The header {name!r} is not a value of {variable!r}. {mend}")
        super().__init__(table, by or rest, response, list(self.values))
        if not by and self.owners.max() + 1 < len(table):
            each = None if self.datasets is None else self.datasets[self.owners]
            self.owners = np.arange(len(table))
            self.datasets = beside(each, {"row": table.row_numbers}, table.frame.implementation)
        self.owners = self.owners[self.rows]
        self.is_text = lambda name: name != variable and table.is_text(name)

    def numbers(self, name: str) -> np.ndarray:
        if name == self.variable:
            return np.repeat(list(self.values.values()), len(self.table))
        return super().numbers(name)

    def is_zoned(self, name: str) -> bool:
        if name == self.variable:
            return any(
                isinstance(value, np.datetime64) and split_zone(header)[1] for header, value in self.values.items()
            )
        return super().is_zoned(name)


def lay_out(table: Table, formulas: Sequence[Formula], by: Sequence[str], wide: bool, extra: Sequence[str]) -> Long:
    """`extra` are columns in use besides the formulas' and `by`."""
    if not len(table):
        raise ValueError("The table has no rows.")
    responses = formulas[0].response_columns
    read = list(dict.fromkeys(name for formula in formulas for name in formula.columns))
    if not wide:
        if not any(map(table.find, responses + read)) and sum(name[:1].isdigit() for name in table.names) > 1:
            raise ValueError(f"The table has none of {listing(responses + read)}. If it is wide, {table.say_wide}.")
        return Long(table, by)
    if len(responses) != 1 or responses[0] in read:
        raise ValueError("For a wide table the response is one new name for the values, as in 'y ~ ns(x, df=5)'.")
    absent = [name for name in read if table.find(name) is None]
    if absent:
        return ByRow(table, by, responses[0], absent[0], [*read, *extra])
    return ByColumn(table, by, responses[0], [*read, *extra])
