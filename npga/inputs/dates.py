"""Dates and times as people write them, as days since 1970."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from npga.errors import InputError
from npga.inputs.values import is_missing

_EPOCH, _DAY = datetime(1970, 1, 1, tzinfo=UTC), timedelta(days=1)
_LONGEST = 64
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAY_OR_MONTH = r"(\d\d?)(?:st|nd|rd|th)?|([a-z]{3,9})\.?"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
    rf"|(?:{_DAY_OR_MONTH})(?P<mark>[-/. ]) ?(?:{_DAY_OR_MONTH}),?[-/. ] ?(?P<last>\d{{4}}|\d\d))"
    r"(?:(?:t|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<zone>[-+]\d\d:?\d\d))?)?",
    re.ASCII,
)


def parse_date(text: str, day_first: bool | None) -> float | None:
    """NaN for an empty cell, and None for other text. A time without a zone is taken as UTC."""
    if is_missing(text):
        return math.nan
    if not (match := _match(text)):
        return None
    try:
        moment = datetime(*_calendar(match, day_first), *_clock(match), tzinfo=UTC)
    except InputError:
        raise
    except ValueError:
        return None
    zone = (match["zone"] or "+0000").replace(":", "")
    ahead = int(f"{zone[0]}1") * (3600 * int(zone[1:3]) + 60 * int(zone[3:]))
    return (moment - _EPOCH + timedelta(seconds=float(match["second"] or 0) - ahead)) / _DAY


def is_date(text: str) -> bool:
    return any(parse_date(text, day_first) is not None for day_first in (True, False))


def is_day_first(cells: Iterable[str]) -> bool | None:
    """What the first date that settles it says, as 25/01/2024 does. None if none does."""
    for match in filter(None, map(_match, cells)):
        if match[4] and match[7] and (order := _own_order(match)) is not None:
            return order
    return None


def as_iso(days: float) -> str:
    return (_EPOCH + days * _DAY).isoformat()


def _match(text: str) -> re.Match[str] | None:
    return _DATE.fullmatch(" ".join(text.lower().split())) if len(text) <= _LONGEST else None


def _own_order(match: re.Match[str]) -> bool | None:
    """Nobody puts the month first with points between."""
    if int(match[7]) > 12:
        return False
    return True if int(match[4]) > 12 or match["mark"] == "." else None


def _calendar(match: re.Match[str], day_first: bool | None) -> tuple[int, int, int]:
    if match["year"]:
        return int(match["year"]), int(match["month"]), int(match["day"])
    year = int(match["last"])
    year += 0 if len(match["last"]) == 4 else 2000 if year < 69 else 1900  # As POSIX has it.
    first, first_name, second, second_name = match.group(4, 5, 7, 8)
    if name := first_name or second_name:
        return year, _MONTHS.index(name[:3]) + 1, int(first or second or 0)
    if day_first is None and int(first) != int(second):
        raise InputError("its day and month could be either way round; write dates as 2024-01-31")
    return (year, int(second), int(first)) if day_first else (year, int(first), int(second))


def _clock(match: re.Match[str]) -> tuple[int, int]:
    hour = int(match["hour"] or 0)
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    return hour, int(match["minute"] or 0)
