"""Finding a column by the name that someone typed."""

import difflib
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from npga.errors import InputError
from npga.inputs.values import parse_number

LABEL_NAMES = ("label", "class", "target", "y")
_IDENTIFIER = re.compile(
    r"(?i:unnamed: \d+|__index_level_\d+__|rowid|uuid|(.*[ _.-])?id|id[ _].*)|.*[a-z]I[dD]"
)
_COUNTER = re.compile(r"index|idx|row|#|no\.?", re.IGNORECASE)


def is_identifier(name: str) -> bool:
    return _IDENTIFIER.fullmatch(name) is not None


def may_count_rows(name: str) -> bool:
    """Such a name can be a measurement's too: NO is a gas, and an index can be refractive."""
    return _COUNTER.fullmatch(name) is not None


def find_columns(wanted: Iterable[str], present: Sequence[str]) -> list[str]:
    """Each wanted column as it is spelled in `present`, ignoring case if that is unambiguous."""
    exact = set(present)
    folded: dict[str, list[str]] = {}
    for name in present:
        folded.setdefault(fold(name), []).append(name)
    found = []
    for name in wanted:
        matches = [name] if name in exact else folded.get(fold(name), [])
        if len(matches) != 1:
            close = difflib.get_close_matches(name, present, n=1)
            hint = f"did you mean {close[0]!r}? The" if close else "the"
            raise InputError(f"there is no column {name!r}; {hint} columns are {listing(present)}")
        found.append(matches[0])
    return found


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def in_order(names: Iterable[str]) -> list[str]:
    """As people sort: -1, 2, 10, and then a2, a10."""

    def key(name: str) -> tuple[float, list[str]]:
        number = parse_number(name, "point")
        words = [
            part.rjust(20, "0") if part.isdigit() else part
            for part in re.split(r"(\d+)", fold(name))
        ]
        return math.inf if number is None or math.isnan(number) else number, words

    return sorted(names, key=key)


def listing(names: Collection[str], most: int = 16) -> str:
    """Names for a message, cut short if there are many."""
    shown = ", ".join(repr(name) for name in list(names)[:most]) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
