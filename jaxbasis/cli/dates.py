"""Text as dates. The parser would fill what a date lacks from today's, so it is given only complete ones."""

import re
from typing import Any

import pandas as pd

from jaxbasis.cli import zones
from jaxbasis.cli.cells import Spelling
from jaxbasis.tables.text import DAY, GAP, MONTH, TIME, WEEKDAY

COMPACT = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
# Unix and Java put the year last: Tue Jan 2 10:00:00 CET 2024.
_YEAR_AFTER_TIME = re.compile(rf"(?i)^((?:{WEEKDAY})?{MONTH}\s+\d\d?)\s+(\d\d?:\d\d.*)\s(\d{{4}})$")
_REWRITTEN = {
    rf"^{WEEKDAY}": "",
    # pandas 2.2 drops a fraction of a second that follows a comma.
    r"(:\d\d:\d\d),(?=\d+$)": r"\1.",
    r"^Q(\d)[-\s]?(\d{4})$": r"\2Q\1",
    r"^(\d{4})[-\s]?Q([1-4])$": lambda m: f"{m[1]}-{3 * int(m[2]) - 2}-01",
    r"^(\d{4})[-\s]?M(\d\d?)$": r"\1-\2-01",
    r"^(\d\d?)/(\d{4})$": r"\2-\1-01",
}
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.]\d{4}(?![\d.])"
_SHORT_YEAR = rf"(?i)^(\d\d?[-/.]\d\d?[-/.]|{DAY}{GAP}{MONTH}{GAP}|{MONTH}{GAP}{DAY}[-/.,\s]+)(\d\d)(?={TIME}$)"
_SHORT_YEAR_FIRST = rf"(?i)\d\d[-/.](?:0[1-9]|1[0-2]|{MONTH})[-/.](?:0[1-9]|[12]\d|3[01]){TIME}"
# Nothing may follow the time. The parser would drop a zone that it does not know, and read GMT+2 as two hours behind.
_CLOCK = r"(?:[T,\s]+\d\d?(?:(?::\d\d){1,2}|\d{3,5}|(?=\s*[ap]))(?:[.,]\d+)?(?:\s*[ap]\.?m\.?)?)?"
_COMPLETE = (
    rf"(?i)(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{4}}-\d\d|\d{{8}}|\d{{4}}{GAP}{MONTH}(?:{GAP}{DAY})?"
    rf"|(?:{DAY}{GAP})?{MONTH}{GAP}(?:{DAY}{GAP})?\d{{4}}){_CLOCK}"
)


def by_format(text: Any, spelling: Spelling, where: str) -> Any:
    """In UTC, or NaT. A zone at the end is read as it is without a format, whether or not the format names it."""
    clock, zone = zones.split(text)
    bare = re.sub(r"\s*(?:%[zZ]|(?<!%)Z|\s[A-Z]{3,5})$", "", spelling.date_format or "")
    stripped = _parse(clock[zone != ""], format=bare).reindex(text.index)
    dates = stripped.fillna(_parse(text[stripped.isna()], format=spelling.date_format))
    if "%y" in (spelling.date_format or "") and (read := dates.notna()).any():
        first = _first_year(spelling, text[read].iloc[0], where)
        dates = dates.map(lambda date: date.replace(year=_century(date.year, first)), na_action="ignore")
    dates = dates.astype("datetime64[us]")
    if not _names_a_zone(spelling):
        zones.check_alike(text[dates.notna()], zone[dates.notna()], where)
    return zones.to_utc(dates, zone.where(stripped.notna(), ""), spelling.zones, where)


def are_zoned(text: Any, spelling: Spelling) -> bool:
    """For text that has been read as dates, which therefore all have a zone or all lack one."""
    first = text.iloc[:1]
    if _names_a_zone(spelling) and _parse(first, format=spelling.date_format).notna().any():
        return True
    return bool((_split(first)[1] != "").any())


def to_dates(text: Any, spelling: Spelling, where: str) -> Any:
    """In UTC, or NaT. Where the year comes last, an option or else the column as a whole must settle the order."""
    original, day_first = text, spelling.day_first
    years = text.str.extract(r"^\d\d(\d\d)[-/](\d\d)$").astype(float)
    if text.nunique() > 1 and ((years[0] + 1) % 100 == years[1]).all():
        mend = "Give each as one year, or write factor(), or for months pass --date-format %Y-%m."
        raise ValueError(f"Values such as {text.iloc[0]!r} in {where} look like seasons. {mend}")
    text, zone = _split(text)
    for pattern, replacement in _REWRITTEN.items():
        text = text.str.replace(pattern, replacement, regex=True, flags=re.IGNORECASE)
    if (short := text.str.match(_SHORT_YEAR)).any():
        sample = original[short].iloc[0]
        if day_first is None and text[short].str.fullmatch(_SHORT_YEAR_FIRST).all():
            mend = "Pass --day-first, --month-first or a --date-format such as %y-%m-%d, with --years-from."
            raise ValueError(f"Dates such as {sample!r} in {where} may start or end with a two-digit year. {mend}")
        first = _first_year(spelling, sample, where)
        text = text.str.replace(_SHORT_YEAR, lambda m: f"{m[1]}{_century(int(m[2]), first)}", regex=True)
    fields = text.str.extract(_YEAR_LAST).astype(float)
    last = fields[0].notna()
    if day_first is None:
        day_first, month_first = (fields > 12).any()
        if day_first == month_first and (unsure := last & (fields[0] != fields[1])).any():
            sample = original[unsure].iloc[0]
            raise ValueError(f"Dates such as {sample!r} in {where} need --day-first or --month-first.")
    # The parser would swap a day and a month that cannot be in the stated order.
    possible = last & (fields[1 if day_first else 0] <= 12) & text.str.fullmatch(rf"(?i){_YEAR_LAST}{_CLOCK}")
    parts = [
        _parse(text[rows], format="mixed", dayfirst=leading)
        for rows, leading in ((~last & text.str.fullmatch(_COMPLETE), False), (possible, bool(day_first)))
    ]
    dates = pd.concat(parts).reindex(text.index)
    zones.check_alike(original[dates.notna()], zone[dates.notna()], where)
    return zones.to_utc(dates, zone, spelling.zones, where)


def _split(text: Any) -> tuple[Any, Any]:
    return zones.split(text.str.replace(_YEAR_AFTER_TIME, r"\1 \3 \2", regex=True))


def _names_a_zone(spelling: Spelling) -> bool:
    return "%z" in (spelling.date_format or "").lower()


def _parse(text: Any, **options: Any) -> Any:
    return pd.to_datetime(text, errors="coerce", utc=True, **options).dt.as_unit("us").dt.tz_localize(None)


def _first_year(spelling: Spelling, sample: str, where: str) -> int:
    if spelling.years_from is None:
        mend = "Pass the earliest year that they may mean, as in --years-from 1950."
        raise ValueError(f"Dates such as {sample!r} in {where} have no century. {mend}")
    return spelling.years_from


def _century(year: int, first: int) -> int:
    return first + (year - first) % 100
