"""What R's write.table and write.csv produce, in which all text is quoted and nothing else is."""

import itertools
import re

# write.csv doubles a quote within text, and write.table puts a backslash before it.
_DOUBLED, _ESCAPED = r'"(?:[^"]++|"")*+"', r'"(?:[^"\\]++|\\"?)*+"'
_DATE_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d(?::\d\d(?:\.\d+)?)?"


def as_csv(text: str, delimiters: str) -> tuple[str, str, bool] | None:
    """The same lines with CSV's quoting and a blank for each bare NA, or None for a file of another kind.

    With them come the delimiter, and whether each row starts with text, as it does if it has a name.
    """
    for delimiter, quoted in itertools.product(delimiters, (_DOUBLED, _ESCAPED)):
        mark, comma = re.escape(delimiter), "" if delimiter == "," else ","
        cell = rf"(?:{quoted}|{_DATE_TIME}|NaN|NA|-?Inf|TRUE|FALSE|-?\d[-+\d.:e{comma}]*+|)"
        header, row = rf"[\r\n]*+{quoted}(?:{mark}{quoted})*+ *+", rf"{cell}(?:{mark}{cell})*+ *+"
        if re.fullmatch(rf"{header}(?:[\r\n]++{row})*+", text):
            named = re.fullmatch(rf'{header}(?:[\r\n]++(?="|\Z){row})*+', text)
            return _requoted(text, quoted), delimiter, bool(named)
    return None


def _requoted(text: str, quoted: str) -> str:
    def respell(match: re.Match[str]) -> str:
        if match[1]:
            return match[1].replace('\\"', '""') if quoted == _ESCAPED else match[1]
        return '""' if match[0] == "NA" else f'"{match[0]}"'

    return re.sub(rf"({quoted})|NA|{_DATE_TIME}", respell, text)
