"""Whether the dot in 1.007 may stand between thousands, in a file whose user has not said."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from jaxbasis.tables.text import looks_measured, looks_numeric

_EITHER = re.compile(r"[-+−]?[1-9]\d{0,2}\.\d{3}")
_UNDER_A_THOUSAND = re.compile(r"[-+−]?\d{1,3}")
_DECIMAL_DOT = re.compile(r"[-+−]?(?:0|[1-9]\d*)(?:\.\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+−]?(?:[\d.]+,(?:\d\d?|\d{4,})|0,\d+|[1-9]\d{0,2}(?:\.\d{3})+[.,]\d{3})")
# Decimals that lost their zeros lie among the others, as 2 does in 1.007, 2, 2.513. Counts lie far above: 893, 1.007.
_FAR_ABOVE = 10


class Clues(NamedTuple):
    """What a file tells besides its cells' text."""

    semicolons: bool = False
    """They part the cells where the comma is the decimal mark."""
    typed: frozenset[str] = frozenset()
    """The text of the cells that a workbook stores as numbers."""


class Dots:
    """The evidence in one table of text."""

    def __init__(self, frame: Any, clues: Clues) -> None:
        self.frame, self.clues, self._settled = frame, clues, set()

    def check_column(self, name: str) -> None:
        if name not in self._settled:
            # In a wide table one dataset runs across the columns.
            peers = list(filter(looks_measured, self.frame.columns)) if looks_measured(name) else [name]
            cells = (cell for peer in peers for cell in self.frame[peer].tolist())
            self.check(cells, f"column {name!r}" if len(peers) == 1 else f"the columns {peers[0]!r} to {peers[-1]!r}")
            self._settled.update(peers)

    def check(self, cells: Iterable[Any], where: str) -> None:
        """Refuse numbers that could all be grouped by dots, if there are more signs that they are than that not."""
        dotted, whole = [], [0]
        for cell in (str(each).strip() for each in cells):
            if _EITHER.fullmatch(cell) and cell not in self.clues.typed:
                dotted.append(cell)
            elif _UNDER_A_THOUSAND.fullmatch(cell):
                whole.append(int(cell.lstrip("-+−")))
            elif _DECIMAL_DOT.fullmatch(cell):
                return
        if not dotted:
            return
        far = max(whole) > _FAR_ABOVE * min(float(cell.lstrip("-+−")) for cell in dotted)
        # Whatever writes the decimal 1.250 also writes 2.000, and not 2.
        padded = max(whole) > 0 and any(cell.endswith("0") for cell in dotted)
        if (far or padded) + (self.clues.semicolons or self._has_decimal_commas) > self._has_decimal_dots:
            one, grouped = dotted[0], dotted[0].replace(".", "")
            mend = f"Pass --thousands . if it means {grouped}, or --decimal . if it is a decimal."
            raise ValueError(f"The dot in {one!r} in {where} may stand between thousands. {mend}")

    @cached_property
    def _numbers(self) -> list[set[str]]:
        """The distinct cells of each column of text that look like numbers."""
        text = (column for _, column in self.frame.items() if pd.api.types.infer_dtype(column) == "string")
        columns = ({str(cell).strip() for cell in column.tolist()} for column in text)
        return [set(filter(looks_numeric, column)) for column in columns]

    @cached_property
    def _has_decimal_commas(self) -> bool:
        return any(_DECIMAL_COMMA.fullmatch(cell) for column in self._numbers for cell in column)

    @cached_property
    def _has_decimal_dots(self) -> bool:
        # One cell such as 01.02 shows that its column holds dates, and no decimals.
        plain = (column - self.clues.typed for column in self._numbers if all(map(_DECIMAL_DOT.fullmatch, column)))
        return any("." in cell and not _EITHER.fullmatch(cell) for column in plain for cell in column)
