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
_DATES = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}",
    r"\d{4}(?:-\d\d|[-\s]?[QMW]\d\d?)|(?:Q\d[-\s]?|\d\d?/)\d{4}|\d{8}(?=T)",
    rf"(?:{DAY}{GAP})?{MONTH}{GAP}(?:{DAY}{GAP})?\d{{1,4}}|(?:\d{{4}}|{DAY}){GAP}{MONTH}(?:{GAP}{DAY})?",
    r"\d\d?\.\s[^\W\d]+\.?\s\d{4}",
    r"\d\d?(?::\d\d){0,2}\s*[ap]m|\d\d?(?::\d\d){1,2}",
)
_DATE = re.compile(rf"(?i)(?:{WEEKDAY})?(?:{'|'.join(_DATES)}){TIME}")


def looks_numeric(value: Any) -> bool:
    return _QUANTITY.fullmatch(str(value)) is not None


def looks_dated(value: Any) -> bool:
    """Times of day count, and so do dates that lack a year."""
    return _DATE.fullmatch(str(value)) is not None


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
