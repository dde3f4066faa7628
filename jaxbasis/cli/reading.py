"""CSV, TSV, Parquet and xlsx files as sheets."""

from pathlib import Path
from typing import Any

import pandas as pd

from jaxbasis.cli import delimited, workbook
from jaxbasis.cli.cells import Spelling, tidy
from jaxbasis.cli.rows import Format, tabulate
from jaxbasis.cli.sheet import Sheet
from jaxbasis.cli.thousands import Clues

_PARQUET, _WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")
_OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".npz", ".rds", ".rdata", ".sav", ".dta", ".feather")
_ARCHIVES = (".gz", ".bz2", ".xz", ".zip", ".zst")
_OTHER_ARCHIVES = (".7z", ".rar", ".lz4", ".tgz", ".gzip")


def read(path: Path, form: Format, spelling: Spelling) -> Sheet:
    suffix, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{path} is not a CSV, TSV, Parquet or xlsx file. Save the table as one of those.")
    # pandas' manual gives the name .parquet.gzip to a file that is compressed within.
    if suffix in _PARQUET or (inner, suffix) == (".parquet", ".gzip"):
        frame = _opened(pd.read_parquet, path, dtype_backend="numpy_nullable")
        return Sheet(frame.rename(columns=lambda name: tidy(str(name))), spelling, clues=Clues())
    if suffix in _OTHER_ARCHIVES or (suffix in _ARCHIVES and inner in _PARQUET + _WORKBOOKS + _OTHER_FORMATS):
        raise ValueError(f"{path} is compressed, and only text in .gz, .bz2, .xz or .zip is read. Unpack it first.")
    if suffix in _WORKBOOKS:
        from openpyxl import load_workbook

        books = _opened(load_workbook, path, data_only=True), _opened(load_workbook, path)
        rows, typed = workbook.read(path, *books, form, spelling.decimal)
        return tabulate(path, rows, spelling, form.footer, form.keep_totals, Clues(typed=typed))
    rows, delimiter, row_names = delimited.read(path, form, spelling)
    return tabulate(path, rows, spelling, form.footer, form.keep_totals, Clues(semicolons=delimiter == ";"), row_names)


def _opened(reader: Any, path: Path, **options: Any) -> Any:
    with path.open("rb") as file:
        try:
            return reader(file, **options)
        except ImportError as error:
            raise ModuleNotFoundError(str(error), name="openpyxl and pyarrow") from error
        # A damaged file may fail anywhere in a zip, XML or Thrift parser.
        except Exception as error:
            raise ValueError(f"{path} cannot be read as {path.suffix}: {error}") from error
