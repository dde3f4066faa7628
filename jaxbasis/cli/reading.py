"""CSV, TSV, Parquet and xlsx files as sheets."""

import csv
import itertools
import re
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from jaxbasis.cli.cells import Spelling, tidy
from jaxbasis.cli.sheet import Sheet
from jaxbasis.tables.table import listing

Rows = list[tuple[int, list[str]]]
"""Each row's number in the file, and its cells."""

_TOTAL = re.compile(r"(?i)(?:grand |sub[- ]?)?totals?(?: \(.*\))?:?")
# How a spreadsheet heads a group's subtotal.
_GROUP_TOTAL = re.compile(r".*\w Total")
_SAMPLED_LINES = 100
_SKIP = "If the header is not the first row, pass --skip with the number of rows above it."


class Format(NamedTuple):
    """How a file lays out its cells."""

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    skip: int = 0
    sheet: str | None = None
    footer: int = 0
    keep_totals: bool | None = None
    quotes: bool | None = None


def read(path: Path, form: Format, spelling: Spelling) -> Sheet:
    if spelling.decimal not in (".", ",") or spelling.thousands == spelling.decimal:
        raise ValueError("--decimal must be . or , and must differ from --thousands.")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".npz"):
        raise ValueError(f"{path} is not a CSV, TSV, Parquet or xlsx file. Save the table as one of those.")
    if suffix in (".parquet", ".pq"):
        frame = _opened(pd.read_parquet, path, dtype_backend="numpy_nullable")
        return Sheet(frame.rename(columns=lambda name: tidy(str(name))), spelling)
    rows = _workbook_rows(path, form, spelling.decimal) if suffix in (".xlsx", ".xlsm") else _text_rows(path, form)
    return tabulate(path, rows, spelling, form.footer, form.keep_totals)


def _opened(reader: Any, path: Path, **options: Any) -> Any:
    with path.open("rb") as file:
        try:
            return reader(file, **options)
        except ImportError as error:
            raise ModuleNotFoundError(str(error), name="openpyxl and pyarrow") from error
        # A damaged file may fail anywhere in a zip, XML or Thrift parser.
        except Exception as error:
            raise ValueError(f"{path} cannot be read as {path.suffix}: {error}") from error


def _text_rows(path: Path, form: Format) -> Rows:
    try:
        with path.open(encoding=form.encoding, newline="") as file:
            lines = list(file)[form.skip :]
    except (UnicodeError, LookupError) as error:
        mend = "Pass its --encoding, such as cp1252 or utf-16."
        raise ValueError(f"{path} cannot be read as {form.encoding.removesuffix('-sig')}: {error}. {mend}") from None
    if (header := next((line for line in lines if line.strip()), None)) is None:
        return []
    if not (delimiter := (form.delimiter or _delimiter(header, lines)).replace(r"\t", "\t")):
        raise ValueError(f"{path} starts with {header.strip()[:40]!r}, one cell. {_SKIP} Or give --delimiter.")
    quoting = csv.QUOTE_NONE if form.quotes is False else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    marks = len(next(csv.reader([header], reader.dialect))) - 1
    rows, done = [], 0
    try:
        for row in reader:
            rows.append((form.skip + done + 1, row))
            # A stray quote takes the rows after it into one cell.
            if len(spanned := lines[done : reader.line_num]) > 1:
                mend = "Pass --no-quotes if quotes are plain text"
                if "".join(spanned).count('"') % 2:
                    raise csv.Error(f"it opens a quote that is never closed. {mend}")
                if not form.quotes and sum(line.count(delimiter) >= marks for line in spanned) > 1:
                    raise csv.Error(f"a quote joins it to what look like other rows. {mend}, or --quotes if not")
            done = reader.line_num
    except csv.Error as error:
        raise ValueError(f"Row {form.skip + done + 1} of {path} cannot be read: {error}.") from None
    return rows


def _delimiter(header: str, lines: list[str]) -> str:
    """The header's mark that gives the most rows its number of cells. Of equals, the one least likely to be text."""
    sample = list(itertools.islice(filter(str.strip, lines), _SAMPLED_LINES))

    def agreement(mark: str) -> int:
        widths = [len(next(csv.reader([line[: csv.field_size_limit()]], delimiter=mark))) for line in sample]
        return widths.count(widths[0]) if widths[0] > 1 else 0

    return max((mark for mark in "\t;,|" if mark in header), key=agreement, default="")


def _workbook_rows(path: Path, form: Format, decimal: str) -> Rows:
    from openpyxl import load_workbook

    book = _opened(load_workbook, path, data_only=True)
    formulas = _opened(load_workbook, path)
    sheets = {each.title: each for each in book.worksheets if any(set(row) - {None} for row in each.values)}
    if not sheets:
        return []
    if form.sheet not in sheets and (form.sheet is not None or len(sheets) > 1):
        raise ValueError(f"{path} has the sheets {listing(sheets)}. Choose one with --sheet.")

    def spell(cell: Any) -> str:
        # A formula that gave empty text has another type.
        if cell.value is None and cell.data_type == "n" and formulas[sheet.title][cell.coordinate].data_type == "f":
            mend = "Open the file in a spreadsheet program, and save it."
            raise ValueError(f"Cell {cell.coordinate} of {path} is a formula that was never calculated. {mend}")
        value = cell.value / timedelta(days=1) if isinstance(cell.value, timedelta) else cell.value
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", decimal)
        return "" if value is None else str(value)

    sheet = sheets[form.sheet or next(iter(sheets))]
    grid = {number: list(map(spell, row)) for number, row in enumerate(sheet.iter_rows(), 1) if number > form.skip}
    for merged in sheet.merged_cells.ranges:
        for number in range(merged.min_row + 1, merged.max_row + 1):
            if merged.min_row in grid and any(grid[number]):
                grid[number][merged.min_col - 1] = grid[merged.min_row][merged.min_col - 1]
    return list(grid.items())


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


def tabulate(source: Any, rows: Rows, spelling: Spelling, footer: int = 0, keep_totals: bool | None = True) -> Sheet:
    """Rows and columns with nothing in them are dropped, and the first row that is left is the header."""
    rows = [(number, row) for number, raw in rows if any(row := [tidy(cell) for cell in raw])]
    rows = rows[: -footer if footer else None]
    if len(rows) < 2:
        raise ValueError(f"{source} needs a header and at least one row of data.")
    (_, header), *body = rows
    body = _without_totals(source, body, keep_totals)
    named = max(i for i, name in enumerate(header, 1) if name)
    for number, row in body:
        if any(row[len(header) :]) or (named == 1 and any(row[1:])):
            mend = f"{_SKIP} A decimal comma needs quotes or semicolons, and --decimal ,"
            raise ValueError(f"Row {number} of {source} has {len(row)} cells, but the header has {named}. {mend}")
        if len(row) < named:
            mend = "Give each missing value an empty cell. For notes below the table, pass --footer."
            raise ValueError(f"Row {number} of {source} has {len(row)} cells, but the header has {named}. {mend}")
    columns = pd.DataFrame([(row + [""] * len(header))[: len(header)] for _, row in body], dtype=object)
    kept = {i: name or f"column {i + 1}" for i, name in enumerate(header) if name or any(columns[i])}
    if repeated := [name for name, count in Counter(kept.values()).items() if count > 1]:
        raise ValueError(f"{source} has more than one column named {repeated[0]!r}. Rename one. {_SKIP}")
    return Sheet(columns.loc[:, list(kept)].rename(columns=kept), spelling, [number for number, _ in body])
