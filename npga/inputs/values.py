"""One cell as people write it: empty, a number, or a category. Files and requests share this."""

import math
import re
import unicodedata
from typing import Literal

type Notation = Literal["point", "comma", "likely point", "either", "unstated"]
"""The decimal mark. A file whose every point has three digits after it leaves a doubt."""

MISSING = frozenset(
    {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "na", "n/a", "n.a.", "<na>", "nan"}
    | {"nat", "null", "\\n", "nil", "none", "missing", "#n/a", "#div/0!", "#value!", "#num!"}
)
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_LONGEST = 64
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?:([,' ])\d{3}(?:\1\d{3})*|(?:,\d\d)+,\d{3})(\.\d*)?", re.ASCII
)
_LONE_COMMA = re.compile(r"[-+]?\d+,\d{3}")
_CURRENCY = re.compile(r"^([-+]?)[$€£¥₹] ?| ?[$€£¥₹]$")
_TYPESET = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_SWAPPED = str.maketrans(".,", ",.")


def is_missing(text: str) -> bool:
    return text.strip().lower() in MISSING


def parse_number(text: str, notation: Notation) -> float | None:
    """As a spreadsheet shows it. NaN for an empty cell, and None for other text."""
    if is_missing(text):
        return math.nan
    if len(text) > _LONGEST:
        return None
    text = " ".join(text.translate(_FULL_WIDTH).split())
    if (truth := _TRUTHS.get(text.lower())) is not None:
        return truth
    if text.startswith("(") and text.endswith(")"):  # An accountant's minus.
        text = f"-{text[1:-1]}"
    text = _CURRENCY.sub(r"\1", text.translate(_TYPESET), count=1)
    digits = text.removesuffix("%").rstrip()
    scale = 1 if digits == text else 100
    if notation == "comma":
        digits = digits.translate(_SWAPPED)
    elif notation != "point" and _LONE_COMMA.fullmatch(digits):
        return None
    if _GROUPED.fullmatch(digits):
        digits = re.sub(r"[,' ]", "", digits)
    return float(digits) / scale if _PLAIN.fullmatch(digits) else None


def category_of(text: str) -> str:
    """One name for the ways in which a category is typed, or changed on its way through pandas."""
    if is_missing(text):
        return ""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if len(text) < 16 and _PLAIN.fullmatch(text):
        return format(float(text), ".15g")
    return spelling_of(text)


def spelling_of(name: str) -> str:
    """What two spellings of one name share. Case alone tells short ones apart: Aa and AA."""
    name = " ".join(unicodedata.normalize("NFC", name.translate(_FULL_WIDTH)).split())
    return (name.rstrip(".\0") or name).casefold() if len(name) > 2 else name
