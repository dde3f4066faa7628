"""Text as numbers, flags or labels. What does not parse becomes NaN, for the caller to report."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import pandas as pd

from jaxbasis.tables.text import looks_measured

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
"""Among numbers, dates and flags, in any case."""
FLAGS = dict.fromkeys(("true", "t", "yes", "y"), 1.0) | dict.fromkeys(("false", "f", "no", "n"), 0.0)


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


def tidy(cell: str) -> str:
    """An accent may be one character or two, which look alike and must not make two groups."""
    return unicodedata.normalize("NFC", cell.strip())


def to_numbers(text: Any, decimal: str, thousands: str | None) -> Any:
    text = text.str.replace("−", "-")
    if thousands:
        mark = r"\s" if thousands.isspace() else re.escape(thousands)
        grouped = text.str.fullmatch(rf"[-+]?\d{{1,3}}(?:{mark}\d{{3}})+(?:{re.escape(decimal)}\d*)?")
        text = text.mask(grouped, text.str.replace(mark, "", regex=True))
    text = text.str.translate(str.maketrans(decimal + ".", "." + decimal))
    # pandas' own parser may be off in the last digit.
    return text.where(pd.notna(pd.to_numeric(text, errors="coerce"))).astype(float)


def to_labels(distinct: Sequence[str], known: Collection[str], decimal: str, name: str) -> dict[str, str]:
    """Among numbers, dates or flags, NA is blank, and 1.0 is the same as 1. What is `known` keeps its spelling."""
    valued = [each for each in distinct if each.casefold() not in MISSING]
    if not valued or not all(looks_measured(each) or each.casefold() in ("true", "false") for each in valued):
        return {each: each for each in distinct}

    def value(text: str) -> str:
        return text.rstrip("0").rstrip(decimal) if re.fullmatch(rf"[-+]?\d+[{decimal}]\d+", text) else text.casefold()

    first = {value(each): each for each in reversed([*known, *valued])}
    spelled = {each: each if each in known else first.get(value(each), "") for each in distinct}
    for each, label in spelled.items():
        # As sections or versions, 1.1 and 1.10 differ.
        if label not in ("", each) and label not in known and decimal in value(each):
            mend = f"Spell them alike, or pass --text {name!r} if they differ."
            raise ValueError(f"The labels {label!r} and {each!r} in column {name!r} are the same number. {mend}")
    return spelled
