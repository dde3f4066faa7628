"""What a piece of text is meant as, whether or not it can be read as that."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

# Also 1,5 and 12% and 2024-01-31.
_QUANTITY = re.compile(r"[-+−($€£ ]*[.,]?\d[\d.,'’/:\s-]*(?:[eE][-+]?\d+)?[%)$€£ ]*")

MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    "|nov(?:ember)?|dec(?:ember)?)"
)
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)(?:s|rs?|(?:s|nes|rs|ur)?day)?[.,\s]+"
DAY, GAP = r"\d\d?(?:st|nd|rd|th)?", r"[-/.,\s]*"
TIME = r"(?:[T,\s]+\d\d?(?::\d\d|\d{3,5}|\s*[ap]m).*)?"
ELAPSED = (
    r"(?P<sign>[-+−])?(?:(?P<days>\d+)(?:\s?d(?:ays?)?,?\s\+?|\.(?=\d+:\d\d:)))?"
    r"(?P<first>\d+):(?P<second>[0-5]\d(?:[.,]\d+$)?)(?::(?P<third>[0-5]\d(?:[.,]\d+)?))?"
)
"""30:10:00 and 30:10, and the same with days as pandas, Python and .NET write them: 1 days 06:10:00, 1.06:10:00."""
_DATES = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}",
    r"\d{4}(?:-\d\d|[-\s]?[QMW]\d\d?)|(?:Q\d[-\s]?|\d\d?/)\d{4}|\d{8}(?=T)",
    rf"(?:{DAY}{GAP})?{MONTH}{GAP}(?:{DAY}{GAP})?\d{{1,4}}|(?:\d{{4}}|{DAY}){GAP}{MONTH}(?:{GAP}{DAY})?",
    r"\d\d?\.\s[^\W\d]+\.?\s\d{4}",
    r"\d\d?(?::\d\d){0,2}\s*[ap]m|\d\d?(?::\d\d){1,2}",
)
# After a date with no time, only what has the form of a zone counts as one, and not a label's suffix.
_ZONE_OF_A_DAY = r"(?-i:Z|\s(?:UTC|[A-Z]{2,3}T))"
_DATE = re.compile(rf"(?i)(?:{WEEKDAY})?(?:{'|'.join(_DATES)})(?:{TIME}|{_ZONE_OF_A_DAY})|{ELAPSED}")
_ZONED = re.compile(
    r"(?i)(?P<clock>.*?(?:\d:\d\d(?::\d\d)?|\d(?:T|(?<=\d{4})\s)\d{4}(?:\d\d)?|\d(?=\s*[ap]\.?m))"
    r"(?:[.,]\d+)?(?:\s*[ap]\.?m\b\.?)?+)\s*"
    # An offset settles it, whatever name follows: +0100 CET, GMT+0100 (Central European Time), +01:00[Europe/Rome].
    r"(?:(?:GMT|UTC)?\s*(?P<offset>[-+]\d\d?(?::?\d\d)?)(?:\s*(?:[a-z]+|\(.*\)|\[.*\]))?|\(?(?P<name>(?-i:[A-Z]{2,5})|UTC|GMT|Z)\)?)"
)
_ZONED_DAY = re.compile(rf"(?P<clock>.*\d)(?P<offset>)(?P<name>{_ZONE_OF_A_DAY})")


def looks_numeric(value: Any) -> bool:
    return _QUANTITY.fullmatch(str(value)) is not None


def looks_dated(value: Any) -> bool:
    """Times of day and durations count, and so do dates that lack a year."""
    return _DATE.fullmatch(str(value)) is not None


def split_zone(text: str) -> tuple[str, str]:
    """A date without its time zone, and the zone: an offset such as +01:00, an abbreviation, or nothing."""
    match = _ZONED.fullmatch(text) or _ZONED_DAY.fullmatch(text)
    return (match["clock"], match["offset"] or match["name"].strip().upper()) if match else (text, "")


def looks_measured(value: Any) -> bool:
    return looks_numeric(value) or looks_dated(value)


def are_names(values: Iterable[Any]) -> bool:
    """Whether values are mostly words, or are all digits with some like 007, which is not the number 7."""
    counts = Counter(map(str, values))
    codes = [each for each in counts if re.fullmatch(r"0\d+", each)]
    if codes and all(map(str.isdigit, counts)):
        return True
    # 01 to 12 outweigh a stray word, but one code does not, however often it recurs.
    counts -= Counter({each: counts[each] - 1 for each in codes})
    return 2 * sum(count for each, count in counts.items() if looks_measured(each)) < counts.total()
