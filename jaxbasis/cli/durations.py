"""Elapsed time, such as 30:10:00, in days."""

from datetime import timedelta
from typing import Any

import numpy as np

from jaxbasis.tables.text import ELAPSED

UNITS = ("h:mm", "m:ss")
"""What 1:30 may mean."""
_SECONDS_A_DAY = 86_400


def spell(span: timedelta) -> str:
    minutes, rest = divmod(abs(span), timedelta(minutes=1))
    fraction = f".{rest.microseconds:06}".rstrip(".0")
    return f"{'-' * (span < timedelta(0))}{minutes // 60:02}:{minutes % 60:02}:{rest.seconds:02}{fraction}"


def to_days(text: Any, units: str | None) -> Any:
    """NaN for other text. Without `units`, 1:30 counts as hours and minutes, for `check` to refuse."""
    parts = text.str.replace("−", "-").str.extract(rf"^{ELAPSED}$")
    days, first, second, third = (
        parts[name].astype(object).fillna("nan").str.replace(",", ".").astype(float)
        for name in ("days", "first", "second", "third")
    )
    seconds = (60 * first + second) * np.where(third.isna() & (units == "m:ss"), 1, 60) + third.fillna(0)
    # Python writes an hour less than zero as "-1 day, 23:00:00". Elsewhere the sign belongs to the whole.
    sign, worded = np.where(parts["sign"].isin(["-"]), -1, 1), text.str.contains("d")
    seconds = sign * days.fillna(0) * _SECONDS_A_DAY + np.where(worded, 1, sign) * seconds
    return (seconds / _SECONDS_A_DAY).mask(text == "0", 0.0)


def check(text: Any, days: Any, where: str) -> None:
    """Refuse what has another likely meaning, unless the user has given --elapsed."""
    text, days = text[days.notna()], days.dropna().to_numpy()
    if (short := text[text.str.count(":") == 1]).size:
        mend = "Pass --elapsed h:mm for hours and minutes, or --elapsed m:ss for minutes and seconds."
        raise ValueError(f"Times such as {short.iloc[0]!r} in {where} have no units. {mend}")
    steps = np.diff(days)
    falls = np.flatnonzero(steps < 0)
    # The next sample's elapsed time starts again where the first did. A clock that passes midnight falls below that.
    rising = 0 < 2 * len(falls) <= np.count_nonzero(steps > 0) and days.min() >= 0 and days.max() < 1
    if rising and steps[falls[0]] < -0.5 and days[falls[0] + 1] < days[0]:
        before, after = text.iloc[falls[0] : falls[0] + 2]
        mend = "Give each time its date, or pass --elapsed h:mm if they are durations."
        raise ValueError(f"From {before!r} to {after!r}, {where} looks like a clock that passes midnight. {mend}")
