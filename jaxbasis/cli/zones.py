"""The time zone at the end of a date, as an offset from UTC."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from jaxbasis.tables.table import listing
from jaxbasis.tables.text import split_zone

# Hours ahead of UTC, from the tz database. CST, CDT, IST, PST, AST, BST and SST each have several meanings.
_HOURS = {
    **{"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MET": 1, "MEST": 2},
    **{"MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "WAT": 1, "CAT": 2, "SAST": 2, "EAT": 3, "IDT": 3},
    **{"PKT": 5, "WIB": 7, "WITA": 8, "WIT": 9, "HKT": 8, "JST": 9, "KST": 9, "NZST": 12, "NZDT": 13},
    **{"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NST": -3.5, "NDT": -2.5, "ADT": -3},
    **{"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10, "HDT": -9},
}
# The other season's abbreviation, in the same column, settles which is meant.
_SETTLED_BY = {"PDT": {"PST": -8}, "ADT": {"AST": -4}, "GMT": {"BST": 1}}
_OFFSET = re.compile(r"([-+])([01]?\d):?([0-5]\d)?")


def declared(settings: Sequence[str]) -> tuple[tuple[str, float], ...]:
    """The abbreviations and hours that --zone gives."""
    pairs = []
    for name, _, offset in (setting.partition("=") for setting in settings):
        if not name.isalpha() or (hours := _hours(offset)) is None:
            raise ValueError("--zone takes an abbreviation and its offset from UTC, as in --zone IST=+05:30.")
        pairs.append((name.upper(), hours))
    return tuple(pairs)


def split(text: Any) -> tuple[Any, Any]:
    """Each cell without its zone, and the zone, which is empty if there is none."""
    parts = pd.DataFrame(list(map(split_zone, text)), text.index, ["clock", "zone"], dtype=object)
    return parts["clock"], parts["zone"]


def to_utc(dates: Any, zones: Any, given: Collection[tuple[str, float]], where: str) -> Any:
    written = zones[dates.notna() & (zones != "")].unique()
    if not len(written):
        return dates
    known = dict(_HOURS)
    for zone in written:
        known |= _SETTLED_BY.get(zone, {})
    known.update(given)
    hours = {zone: known.get(zone) if zone.isalpha() else _hours(zone) for zone in written}
    if unknown := [zone for zone in written if zone.isalpha() and hours[zone] is None]:
        mend = f"Give the offset from UTC, as in --zone {unknown[0]}=-06:00 or --zone {unknown[0]}=+05:30."
        raise ValueError(f"The time zone {listing(unknown)} in {where} is unknown, or has several meanings. {mend}")
    shift = pd.to_timedelta(zones.map(hours | {"": 0}).astype(float) * 60, unit="min").dt.round("s")
    return dates - shift.dt.as_unit("us")


def check_alike(text: Any, zones: Any, where: str) -> None:
    """A time with no zone could be hours before or after one that has a zone."""
    if (zoned := zones != "").any() and not zoned.all():
        raise ValueError(
            f"{text[zoned].iloc[0]!r} in {where} has a time zone, but {text[~zoned].iloc[0]!r} has none. "
            "Give every time a zone, or none."
        )


def _hours(offset: str) -> float | None:
    match = _OFFSET.fullmatch(offset)
    return match and float(match[1] + "1") * (int(match[2]) + int(match[3] or 0) / 60)
