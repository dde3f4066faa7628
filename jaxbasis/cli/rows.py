"""Rows of text as a table: its header, its body, and what is neither."""

import enum
import re
from typing import Any, NamedTuple

import pandas as pd

from jaxbasis.cli.cells import Spelling, tidy
from jaxbasis.cli.sheet import Sheet
from jaxbasis.cli.thousands import Clues

Rows = list[tuple[int, list[str]]]
"""Each row's number in the file, and its cells."""

SKIP = "If the header is not the first row, pass --skip with the number of rows above it."
_TOTAL = re.compile(r"(?i)(?:grand |sub[- ]?)?totals?(?: \(.*\))?:?")
# How a spreadsheet heads a group's subtotal.
_GROUP_TOTAL = re.compile(r".*\w Total")


class Format(NamedTuple):
    """How a file lays out its cells."""

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    skip: int = 0
    sheet: str | None = None
    footer: int = 0
    keep_totals: bool | None = None
    quotes: bool | None = None


class RowNames(enum.Enum):
    """Whether each row may start with a name or a number that has no header."""

    NEVER = enum.auto()
    """Between commas, a cell too many may be half of 1,5."""
    MAYBE = enum.auto()
    FROM_R = enum.auto()


def tabulate(
    source: Any,
    rows: Rows,
    spelling: Spelling,
    footer: int = 0,
    keep_totals: bool | None = True,
    clues: Clues | None = None,
    row_names: RowNames = RowNames.NEVER,
) -> Sheet:
    """Rows and columns with nothing in them are dropped, and the first row that is left is the header."""
    rows = [(number, row) for number, raw in rows if any(row := [tidy(cell) for cell in raw])]
    rows = rows[: -footer if footer else None]
    if len(rows) < 2:
        raise ValueError(f"{source} needs a header and at least one row of data.")
    (_, header), *body = rows
    body = _without_totals(source, body, keep_totals)
    if row_names != RowNames.NEVER:
        header, body = _with_row_names(header, body, row_names)
    named = max(i for i, name in enumerate(header, 1) if name)
    for number, row in body:
        if any(row[len(header) :]) or (named == 1 and any(row[1:])):
            mend = (
                f"{SKIP} Give every column a header, row names included, and put quotes around a cell that holds the "
                "delimiter. A decimal comma needs quotes or semicolons, and --decimal ,"
            )
            raise ValueError(f"Row {number} of {source} has {len(row)} cells, but the header has {named}. {mend}")
        if len(row) < named:
            mend = "Give each missing value an empty cell. For notes below the table, pass --footer."
            raise ValueError(f"Row {number} of {source} has {len(row)} cells, but the header has {named}. {mend}")
    columns = pd.DataFrame([(row + [""] * len(header))[: len(header)] for _, row in body], dtype=object)
    kept = {i: name or f"column {i + 1}" for i, name in enumerate(header) if name or any(columns[i])}
    return Sheet(columns.loc[:, list(kept)].rename(columns=kept), spelling, [number for number, _ in body], clues)


def _with_row_names(header: list[str], body: Rows, row_names: RowNames) -> tuple[list[str], Rows]:
    """A header that is one cell short gains a blank for the names. Row numbers are not data, and are blanked."""
    short = all(len(row) == len(header) + 1 for _, row in body)
    # Elsewhere than in R's files, rows that all end in a blank have a spare delimiter.
    short = short and (row_names == RowNames.FROM_R or any(row[-1] for _, row in body))
    # R's row names are unique.
    if short and len({row[0] for _, row in body} - {""}) == len(body):
        header = ["", *header]
    counted = all(row[0] == str(i) for i, (_, row) in enumerate(body, 1))
    if counted and not header[0] and (short or row_names == RowNames.FROM_R):
        body = [(number, ["", *row[1:]]) for number, row in body]
    return header, body


def _without_totals(source: Any, body: Rows, keep: bool | None) -> Rows:
    def is_total(row: list[str]) -> bool:
        return any(map(_TOTAL.fullmatch, row)) or bool(_GROUP_TOTAL.fullmatch(next(filter(None, row))))

    totals = {number for number, row in body if is_total(row)}
    if keep or len(totals) in (0, len(body)):
        return body
    if keep is None:
        mend = "Pass --drop-totals, or --keep-totals to fit such rows. --footer drops the last rows, notes included."
        raise ValueError(f"Row {min(totals)} of {source} is a total. {mend}")
    return [(number, row) for number, row in body if number not in totals]
