"""A sheet of an xlsx workbook, as rows of text."""

import re
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any

from jaxbasis.cli import durations
from jaxbasis.cli.rows import Format, Rows
from jaxbasis.tables.table import listing


def read(path: Path, book: Any, formulas: Any, form: Format, decimal: str) -> tuple[Rows, frozenset[str]]:
    """The rows, and the text of the cells that are stored as numbers. `formulas` is the same book with its formulas."""
    sheets = {each.title: each for each in book.worksheets if any(set(row) - {None} for row in each.values)}
    if not sheets:
        return [], frozenset()
    if form.sheet not in sheets and (form.sheet is not None or len(sheets) > 1):
        raise ValueError(f"{path} has the sheets {listing(sheets)}. Choose one with --sheet.")
    sheet, typed = sheets[form.sheet or next(iter(sheets))], set()
    rows = list(sheet.iter_rows(min_row=form.skip + 1))
    numeric = {cell.column for row in rows for cell in row if type(cell.value) in (int, float) and cell.value}

    def spell(cell: Any) -> str:
        # A formula that gave empty text has another type.
        if cell.value is None and cell.data_type == "n" and formulas[sheet.title][cell.coordinate].data_type == "f":
            mend = "Open the file in a spreadsheet program, and save it."
            raise ValueError(f"Cell {cell.coordinate} of {path} is a formula that was never calculated. {mend}")
        value = cell.value
        if (span := _elapsed(cell, book.epoch)) is not None:
            # A workbook stores a duration as days, which the plain numbers in its column therefore are.
            value = span / timedelta(days=1) if cell.column in numeric else durations.spell(span)
        if isinstance(value, float):
            typed.add(value := repr(value).removesuffix(".0").replace(".", decimal))
        return "" if value is None else str(value)

    grid = {number: list(map(spell, row)) for number, row in enumerate(rows, form.skip + 1)}
    for merged in sheet.merged_cells.ranges:
        for number in range(merged.min_row + 1, merged.max_row + 1):
            if merged.min_row in grid and any(grid[number]):
                grid[number][merged.min_col - 1] = grid[merged.min_row][merged.min_col - 1]
    return list(grid.items()), frozenset(typed)


def _elapsed(cell: Any, epoch: datetime) -> timedelta | None:
    """Under the format h:mm:ss, openpyxl gives a time for less than 24 hours, and a date in 1900 for more."""
    from openpyxl.utils.datetime import to_excel

    value = cell.value
    early = isinstance(value, datetime) and value.year <= epoch.year + 1
    if isinstance(value, time) or (early and not re.search("(?i)[dy]", re.sub(r"\[.*?\]", "", cell.number_format))):
        return timedelta(milliseconds=round(to_excel(value, epoch) * 86_400_000))
    return value if isinstance(value, timedelta) else None
