"""CSV files and their like, as rows of text."""

import csv
import io
import itertools
import re
from pathlib import Path
from typing import NamedTuple

from pandas.io.common import get_handle

from jaxbasis.cli import r_files
from jaxbasis.cli.cells import Spelling
from jaxbasis.cli.rows import SKIP, Format, RowNames, Rows

# Of marks that split a file equally well, the first is the least likely to be text.
_DELIMITERS = "\t;,|"
_SAMPLED_LINES = 100


class Delimited(NamedTuple):
    rows: Rows
    delimiter: str
    row_names: RowNames


def read(path: Path, form: Format, spelling: Spelling) -> Delimited:
    lines = _lines(path, form.encoding)[form.skip :]
    if (header := next((line for line in lines if line.strip()), None)) is None:
        return Delimited([], ",", RowNames.NEVER)
    given = (form.delimiter or "").replace(r"\t", "\t")
    if len(given) > 1:
        raise ValueError(rf"--delimiter must be one character, or \t for a tab, not {given!r}.")
    # Excel reads a first line of sep=; as the delimiter.
    if declared := re.fullmatch(r'"?sep=(.)"?[\r\n]*', header):
        lines[lines.index(header)], given = "\n", given or declared[1]
    if form.quotes is not False and (found := r_files.as_csv("".join(lines), given or _DELIMITERS + " ")):
        text, delimiter, named = found
        rows = _split(path, list(io.StringIO(text, newline="")), form, delimiter, padded=False)
        return Delimited(rows, delimiter, RowNames.FROM_R if named else RowNames.NEVER)
    if not (delimiter := given or _delimiter(lines, spelling)):
        raise ValueError(f"{path} starts with {header.strip()[:40]!r}, one cell. {SKIP} Or give --delimiter.")
    named = delimiter == "\t"
    if delimiter == " ":
        lines = [line.strip() + "\n" for line in lines]
        # The space in a date and time would pass for the one after a row's name.
        named = not any(re.search(r"\d \d\d?:\d\d", line) for line in lines)
    rows = _split(path, lines, form, delimiter, padded=True)
    return Delimited(rows, delimiter, RowNames.MAYBE if named else RowNames.NEVER)


def _lines(path: Path, encoding: str) -> list[str]:
    try:
        # pandas decompresses by the name's ending. An absolute path cannot be taken for a URL.
        with get_handle(path.absolute(), "r", encoding=encoding, compression="infer") as opened:
            return list(opened.handle)
    except (UnicodeError, LookupError) as error:
        mend = "Pass its --encoding, such as cp1252 or utf-16."
        raise ValueError(f"{path} cannot be read as {encoding.removesuffix('-sig')}: {error}. {mend}") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError, MemoryError):
        raise
    # Each kind of archive has errors of its own.
    except Exception as error:
        mend = "Unpack it, and pass the table itself."
        raise ValueError(f"{path} cannot be read as {path.suffix}: {str(error).rstrip('.')}. {mend}") from error


def _delimiter(lines: list[str], spelling: Spelling) -> str:
    """The header's mark that gives the most rows its number of cells, or else a space. Empty if nothing fits."""
    sample = [line.strip(" \r\n") for line in itertools.islice(filter(str.strip, lines), _SAMPLED_LINES)]
    unquoted = [re.sub(r'(?<![^\s,;|])"[^"]*"', "q", line) for line in sample]

    def widths(mark: str) -> list[int]:
        rows = (csv.reader([line[: csv.field_size_limit()]], delimiter=mark, skipinitialspace=True) for line in sample)
        return [len(next(row)) for row in rows]

    def agreement(mark: str) -> int:
        counts = widths(mark)
        return counts.count(counts[0]) if counts[0] > 1 else 0

    if marks := [mark for mark in _DELIMITERS if any(mark in line for line in unquoted[:1])]:
        return max(marks, key=agreement)
    # A mark that the header lacks and the rows have belongs to a table under a title.
    if not sample or set("".join(unquoted)) & set(_DELIMITERS) - {spelling.decimal, spelling.thousands}:
        return ""
    first, *rest = widths(" ")
    if first > 1 and 2 * sum(width >= first for width in rest) > len(rest):
        return " "
    # The table has one column, which no tab will split.
    return "\t"


def _split(path: Path, lines: list[str], form: Format, delimiter: str, padded: bool) -> Rows:
    quoting = csv.QUOTE_NONE if form.quotes is False else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, quoting=quoting)
    rows, done = [], 0
    try:
        marks = len(next(csv.reader([next(filter(str.strip, lines), "")], reader.dialect))) - 1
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
