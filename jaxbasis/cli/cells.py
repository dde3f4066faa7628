"""Text as numbers or dates. What does not parse becomes NaN or NaT, for the caller to report."""

import re
from typing import Any

import pandas as pd

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
"""Among numbers and dates, in any case. Among labels only an empty cell is missing."""

_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](?:\d{4}|\d{2})(?![\d.])"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# A date must spell its year. The parser would take what is lacking from today.
_PLAIN_DATE = rf"(?i)^\d{{4}}[-/.]\d\d?[-/.]\d|^\d{{4}}-(?:\d\d|q\d)$|^(?=.*{_MONTH})(?:.*\d{{4}}|\D*\d+\D+\d\d)"


def to_numbers(text: Any, decimal: str, thousands: str | None) -> Any:
    text = text.str.replace("−", "-")
    if thousands:
        mark = r"\s" if thousands.isspace() else re.escape(thousands)
        grouped = text.str.fullmatch(rf"[-+]?\d{{1,3}}(?:{mark}\d{{3}})+(?:{re.escape(decimal)}\d*)?")
        text = text.mask(grouped, text.str.replace(mark, "", regex=True))
    text = text.str.translate(str.maketrans(decimal + ".", "." + decimal))
    # pandas' own parser may be off in the last digit.
    return text.where(pd.notna(pd.to_numeric(text, errors="coerce"))).astype(float)


def is_date(text: Any) -> Any:
    return text.map(re.compile(f"{_PLAIN_DATE}|{_YEAR_LAST}").search).notna()


def to_dates(text: Any, day_first: bool | None, name: str) -> Any:
    """In UTC. Where the year comes last, `day_first` or else the column as a whole must settle the order."""
    fields = text.str.extract(_YEAR_LAST).astype(float)
    last = fields[0].notna()
    if day_first is None:
        day_first, month_first = (fields > 12).any()
        if day_first == month_first and (unsure := last & (fields[0] != fields[1])).any():
            sample = text[unsure].iloc[0]
            raise ValueError(f"Dates such as {sample!r} in {name} need --day-first or --month-first.")
    # The parser would swap a day and a month that cannot be in the stated order.
    possible = last & (fields[1 if day_first else 0] <= 12)
    parts = [
        pd.to_datetime(text[rows], format="mixed", dayfirst=first, errors="coerce", utc=True).dt.as_unit("us")
        for rows, first in ((~last & is_date(text), False), (possible, bool(day_first)))
    ]
    return pd.concat(parts).reindex(text.index).dt.tz_localize(None)
