"""Values of any numeric type to 8-bit pixel levels, where their range leaves no doubt."""

import numpy as np

from npga.errors import InputError
from npga.inputs.spec import Array, Decoding

EIGHT_BITS, SIXTEEN_BITS = (0.0, 256.0), (0.0, 65536.0)
DIM = 4096
"""A 16-bit image that stays below this may be a 12-bit one, whose high byte is all but black."""


def to_levels(batch: Array, rule: Decoding) -> Array:
    """(N, ...) values as uint8: by the range that the rule has learned, or else by their type."""
    if not batch.size:
        return batch.astype(np.uint8)
    if batch.dtype in (np.uint8, np.bool_):
        if rule.levels and not takes_eight_bits(rule):
            raise InputError(f"the image has 8 bits, but {_trained_on(rule.levels)}", 0)
        return batch if batch.dtype == np.uint8 else batch * np.uint8(255)
    rows = batch.reshape(len(batch), -1)
    low, high = rows.min(axis=1), rows.max(axis=1)
    refuse(~(np.isfinite(low) & np.isfinite(high)), "the image holds NaN or infinity")
    if rule.levels:
        start, stop = rule.levels
        if batch.dtype.kind == "f" and start >= 0 and stop - start >= 256:
            unit = (low < high) & (high <= 1)
            refuse(unit, f"the image runs from 0 to 1, but {_trained_on(rule.levels)}")
        levels = np.subtract(batch, start, dtype=np.promote_types(batch.dtype, np.float32))
        levels *= 256 / (stop - start)
        return np.asarray(levels.clip(0, 255, out=levels), np.uint8)
    refuse(low < 0, "the image holds negative values; send pixels without normalising them")
    if batch.dtype.kind == "u" and batch.dtype.itemsize == 2:
        least = DIM if rule.strict else 256
        dim = (high > 0) & (high < least)
        refuse(dim, f"16-bit values all below {least} are ambiguous; scale them to 8 bits")
        return (batch >> 8).astype(np.uint8)
    if batch.dtype.kind == "f":
        if high.max() <= 1 + 1e-6:
            return np.rint(batch.astype(np.float32) * 255).astype(np.uint8)
        advice = "use uint8, or floats from 0 to 1"
        refuse((high > 1) & (rows % 1).any(axis=1), f"the image has fractions above 1; {advice}")
        refuse((high > 0) & (high <= 1), f"this image ends at 1 but others go above it; {advice}")
    refuse(high > 255, "the image holds values above 255; use uint8, or uint16 for 16 bits")
    return batch.astype(np.uint8)


def takes_eight_bits(rule: Decoding) -> bool:
    """Whether an 8-bit copy of a training image has the levels that the rule gives that image."""
    return rule.levels in (None, EIGHT_BITS, SIXTEEN_BITS)


def refuse(faulty: Array | np.bool_, detail: str, start: int = 0) -> None:
    """Raise for the first item that the (N,) mask marks."""
    if faulty.any():
        raise InputError(detail, index=start + int(faulty.argmax()))


def _trained_on(levels: tuple[float, float]) -> str:
    return f"the model reads values from {levels[0]:g} to {levels[1]:g}; send them unscaled"
