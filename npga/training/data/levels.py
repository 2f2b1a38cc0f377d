"""The range of deep and float images, which the decoding rule then divides into 256 levels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from npga.errors import InputError
from npga.inputs.pixels import DIM, EIGHT_BITS, SIXTEEN_BITS
from npga.inputs.spec import Array

_STRAY_PIXELS, _STRAY_IMAGES = 0.001, 0.02
"""The shares at each end that may not stretch the range: hot pixels, and saturated frames."""
_WELL_USED = 1 / 4
"""Images that span this share of their type's range keep that range."""
_FEW_LEVELS, _MOST_FLATTENED = 4, 0.5
"""Where more than this share of the images would keep fewer levels, no one range serves."""


class Span(NamedTuple):
    """One image's values. `low` and `high` leave out its stray pixels."""

    least: float
    low: float
    high: float
    most: float
    whole: bool
    sixteen_bits: bool

    @classmethod
    def of(cls, values: Array) -> Span | None:
        """None for 8 bits, and for what the rule will refuse whatever its range."""
        if values.dtype in (np.uint8, np.bool_) or not np.isfinite(values).all():
            return None
        ordered = np.sort(values.ravel()[:: 1 + 2 * (values.size >> 17)])
        stray = int(_STRAY_PIXELS * len(ordered))
        least, low, high, most = map(float, (values.min(), *ordered[[stray, ~stray]], values.max()))
        whole = values.dtype.kind != "f" or not (ordered % 1).any()
        return cls(least, low, high, most, whole, values.dtype.str[1:] == "u2")


def learn_levels(
    spans: Sequence[Span | None], name: Callable[[int], str]
) -> tuple[float, float] | None:
    """None where the images' type says enough."""
    deep = [i for i, span in enumerate(spans) if span]
    if not deep:
        return None
    least, low, high, most, whole, sixteen_bits = np.array([spans[i] for i in deep]).T
    if least.min() >= 0 and whole.all() and most.max() <= 255:
        return EIGHT_BITS if sixteen_bits.any() else None
    start, stop = np.quantile(low, _STRAY_IMAGES), np.quantile(high, 1 - _STRAY_IMAGES)
    mixed = len(deep) < len(spans)
    if least.min() >= 0 and most.max() <= 1 + 1e-6 and (mixed or stop - start >= _WELL_USED):
        return None
    if sixteen_bits.all() and (stop >= DIM if mixed else stop - start >= _WELL_USED * 2**16):
        return SIXTEEN_BITS
    if mixed:
        raise InputError(
            f"{name(deep[most.argmax()])} has values from {least.min():g} to {most.max():g}, but "
            f"{name(spans.index(None))} has 8 bits or is not finite; save all on one scale"
        )
    room = stop - start or np.inf  # For small bright things, which look like stray pixels.
    start, stop = max(least.min(), start - room), min(most.max(), stop + room)
    flattened = (least < most) & (most - least < _FEW_LEVELS * (stop - start) / 256)
    if flattened.mean() > _MOST_FLATTENED:
        i = flattened.argmax()
        raise InputError(
            f"{name(deep[i])} runs from {least[i]:g} to {most[i]:g}, and would be flat beside "
            f"{name(deep[most.argmax()])}, which reaches {most.max():g}; save all on one scale"
        )
    return float(start), float(stop if stop > start else start + 1)
