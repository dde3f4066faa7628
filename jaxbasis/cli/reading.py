"""CSV, TSV, Parquet and xlsx files as sheets."""

import csv
import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from jaxbasis.cli.sheet import Sheet, Spelling
from jaxbasis.tables.table import listing

Rows = list[tuple[int, list[str]]]
"""Each row's number in the file, and its cells."""

_TOTAL = re.compile(r"(?i)(?:grand )?totals?:?")
_SKIP = "If the header is not the first row, pass --skip with the number of rows above it."


class Format(NamedTuple):
    """How a file lays out its cells."""

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    skip: int = 0
    sheet: str | None = None
    footer: int | None = None


def read(path: Path, form: Format, spelling: Spelling) -> Sheet:
    if spelling.decimal not in (".", ",") or spelling.thousands == spelling.decimal:
        raise ValueError("--decimal must be . or , and must differ from --thousands.")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".npz"):
        raise ValueError(f"{path} is not a CSV, TSV, Parquet or xlsx file. Save the table as one of those.")
    if suffix in (".parquet", ".pq"):
        return Sheet(_opened(pd.read_parquet, path, dtype_backend="numpy_nullable"), spelling)
    rows = _workbook_rows(path, form, spelling.decimal) if suffix in (".xlsx", ".xlsm") else _text_rows(path, form)
    return tabulate(path, rows, spelling, form.footer)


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
    try:
        delimiter = form.delimiter or csv.Sniffer().sniff(header, ",;\t|").delimiter
    except csv.Error:
        raise ValueError(
            f"{path} starts with {header.strip()[:40]!r}, one cell. {_SKIP} Or give --delimiter."
        ) from None
    reader = csv.reader(lines, delimiter=delimiter.replace(r"\t", "\t"), skipinitialspace=True)
    rows, done = [], 0
    try:
        for row in reader:
            rows.append((form.skip + done + 1, row))
            # A quote that is never closed takes the rows after it into one cell.
            if reader.line_num > done + 1 and "".join(lines[done : reader.line_num]).count('"') % 2:
                raise csv.Error("it opens a quote that is never closed")
            done = reader.line_num
    except csv.Error as error:
        raise ValueError(f"Row {form.skip + done + 1} of {path} cannot be read: {error}.") from None
    return rows


def _workbook_rows(path: Path, form: Format, decimal: str) -> Rows:
    options = {"sheet_name": None, "header": None, "dtype": object, "keep_default_na": False, "engine": "openpyxl"}
    sheets = {name: sheet for name, sheet in _opened(pd.read_excel, path, **options).items() if sheet.size}
    if not sheets:
        return []
    if form.sheet not in sheets and (form.sheet is not None or len(sheets) > 1):
        raise ValueError(f"{path} has the sheets {listing(sheets)}. Choose one with --sheet.")

    def spell(cell: Any) -> str:
        if pd.isna(cell):
            return "#error"
        return repr(cell).replace(".", decimal) if isinstance(cell, float) else str(cell)

    grid = sheets[form.sheet or next(iter(sheets))].to_numpy().tolist()
    return [(number, list(map(spell, row))) for number, row in enumerate(grid, 1)][form.skip :]


def _tidy(cell: str) -> str:
    """An accent may be one character or two, which look alike and must not make two groups."""
    return unicodedata.normalize("NFC", cell.strip())


def tabulate(source: Any, rows: Rows, spelling: Spelling, footer: int | None = 0) -> Sheet:
    """Rows and columns with nothing in them are dropped, and the first row that is left is the header."""
    rows = [(number, row) for number, raw in rows if any(row := [_tidy(cell) for cell in raw])]
    rows = rows[: -footer if footer else None]
    if len(rows) < 2:
        raise ValueError(f"{source} needs a header and at least one row of data.")
    (_, header), *body = rows
    totals = [number for number, row in body if _TOTAL.fullmatch(next(filter(None, row)))]
    if footer is None and totals == [body[-1][0]]:
        raise ValueError(f"Row {totals[0]} of {source} is a total. Pass --footer 1 to drop it or --footer 0 to fit it.")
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
