"""Text as numbers, flags or labels. What does not parse becomes NaN, for the caller to report."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import pandas as pd

from jaxbasis.tables.text import looks_measured, looks_numeric

MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
"""Among numbers, dates and flags, in any case."""
NONE = "none"
"""It may be a gap, but among numbers it may as well be zero."""
_TO_ASCII = str.maketrans("−０１２３４５６７８９．，－＋", "-0123456789.,-+")


class Spelling(NamedTuple):
    """How a file writes its values."""

    decimal: str = "."
    thousands: str | None = None
    day_first: bool | None = None
    missing: tuple[str, ...] = ()
    date_format: str | None = None
    years_from: int | None = None
    text: tuple[str, ...] = ()
    """The columns whose cells are names, whatever they look like."""
    marks_given: bool = False
    """Whether the user chose `decimal` or `thousands`, so that 1.007 has one meaning."""
    elapsed: str | None = None
    zones: tuple[tuple[str, float], ...] = ()
    """Abbreviations, with their hours ahead of UTC."""


def tidy(cell: str) -> str:
    """An accent may be one character or two, which look alike and must not make two groups."""
    return unicodedata.normalize("NFC", cell.strip())


def to_numbers(text: Any, decimal: str, thousands: str | None) -> Any:
    text = text.str.translate(_TO_ASCII)
    if thousands:
        mark = r"\s" if thousands.isspace() else re.escape(thousands)
        # The second form is India's: 12,34,567.
        whole = rf"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+|[1-9]\d?(?:{mark}\d\d)+{mark}\d{{3}}"
        grouped = text.str.fullmatch(rf"[-+]?(?:{whole})(?:{re.escape(decimal)}\d*)?")
        text = text.mask(grouped, text.str.replace(mark, "", regex=True))
    text = text.str.translate(str.maketrans(decimal + ".", "." + decimal))
    # pandas' own parser may be off in the last digit.
    return text.where(pd.notna(pd.to_numeric(text, errors="coerce"))).astype(float)


def cure(cell: str) -> str | None:
    """What to do about a cell that is meant as a number. Calling it missing would lose its value."""
    if match := re.fullmatch(r"[-+−]?\d{1,3}(?:(['’\s])\d{3})+(?:[.,]\d+)?", cell):
        return f"Say how numbers are written: --thousands {' ' if match[1].isspace() else match[1]!r}."
    if re.fullmatch(r"[-+−]?\d*(?:[,.'’\s]\d+)+", cell):
        return "Say how numbers are written: --decimal , for 1,5, --thousands , for 1,500, or --thousands . for 1.500."
    if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", cell):
        return "If it is negative, write it with a minus sign in front."
    if looks_numeric(cell) and re.search("[%$€£]", cell):
        return "Save the column as plain numbers, without the unit."
    return None


def to_labels(distinct: Sequence[str], known: Collection[str], decimal: str, name: str) -> dict[str, str]:
    """Among numbers, dates or flags, NA is blank, and 1.0 is the same as 1. What is `known` keeps its spelling."""
    # These may name a control group. In capitals, NULL is a database's gap.
    controls = [each for each in distinct if each.casefold() in (NONE, "null") and each != "NULL"]
    valued = [each for each in distinct if each.casefold() not in MISSING and each not in controls]
    if not valued or not all(looks_measured(each) or each.casefold() in ("true", "false") for each in valued):
        return {each: each for each in distinct}

    def value(text: str) -> str:
        return text.rstrip("0").rstrip(decimal) if re.fullmatch(rf"[-+]?\d+[{decimal}]\d+", text) else text.casefold()

    first = {value(each): each for each in reversed([*known, *valued]) if each.casefold() not in MISSING}
    spelled = {each: each if each in known or each in controls else first.get(value(each), "") for each in distinct}
    for each, label in spelled.items():
        # As sections or versions, 1.1 and 1.10 differ.
        if label not in ("", each) and label not in known and decimal in value(each):
            mend = f"Spell them alike, or pass --text {name!r} if they differ."
            raise ValueError(f"The labels {label!r} and {each!r} in column {name!r} are the same number. {mend}")
    return spelled
