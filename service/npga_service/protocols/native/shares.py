"""Many classes' probabilities as JSON objects, which would otherwise cost far more than the model.

Every number has the one form d.dddddddde-dd, whose nine digits hold any float32. So each row is
the same text with other digits, and numpy can write them all at once.
"""

from functools import lru_cache

import numpy as np
import orjson

from npga.inputs.spec import Array

_NUMBER = np.dtype([("lead", "S2"), ("high", "S4"), ("low", "S4"), ("exponent", "S4")])
_LEADS = np.array([b"%d." % digit for digit in range(10)])
_FOUR_DIGITS = np.array([b"%04d" % number for number in range(10_000)])
_PLACES = np.arange(47)
"""How far a probability's first digit can be behind the point."""
_EXPONENTS = np.array([b"e-%02d" % place for place in _PLACES])
_SCALES = 10.0 ** (8 + _PLACES)


def rounded(probability: float) -> float:
    return float(f"{probability:.8e}")


def named_shares(classes: tuple[str, ...], probabilities: Array) -> list[orjson.Fragment]:
    """For (N, C) float32 values from 0 to 1."""
    blank, starts = _layout(classes)
    text = np.tile(blank, (len(probabilities), 1))
    # A number may start at any byte.
    shape = (len(text), len(blank) - _NUMBER.itemsize)
    anywhere = np.ndarray(shape, f"V{_NUMBER.itemsize}", text.data, strides=text.strides)
    anywhere[:, starts] = _numbers(probabilities).view(anywhere.dtype)
    return [orjson.Fragment(row.tobytes()) for row in text]


def _numbers(probabilities: Array) -> Array:
    values = probabilities.astype(np.float64)
    # The margin is for a value that nine digits round up to a power of ten.
    places = np.ceil(-5e-10 * np.log10(np.e) - np.log10(values.clip(1e-45))).astype(np.intp)
    digits = np.rint(values * _SCALES.take(places)).astype(np.uint32)
    lead, upper = digits // 10**8, digits // 10**4
    numbers = np.empty(values.shape, _NUMBER)
    numbers["lead"] = _LEADS.take(lead)
    numbers["high"] = _FOUR_DIGITS.take(upper - lead * 10**4)
    numbers["low"] = _FOUR_DIGITS.take(digits - upper * 10**4)
    numbers["exponent"] = _EXPONENTS.take(places)
    return numbers


@lru_cache(16)
def _layout(classes: tuple[str, ...]) -> tuple[Array, Array]:
    """An object with room for each number, and where each starts."""
    entries = [orjson.dumps(name) + b":" + bytes(_NUMBER.itemsize) for name in classes]
    ends = np.cumsum([len(entry) + 1 for entry in entries])
    return np.frombuffer(b"{%b}" % b",".join(entries), np.uint8), ends - _NUMBER.itemsize
