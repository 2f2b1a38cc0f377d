"""Values of any numeric type to 8-bit pixel levels, where their range leaves no doubt."""

import numpy as np

from npga.errors import InputError
from npga.inputs.spec import Array


def to_levels(batch: Array) -> Array:
    """(N, ...) values as uint8: whole numbers up to 255, floats up to 1, 16 bits or booleans."""
    if batch.dtype == np.uint8 or not batch.size:
        return batch.astype(np.uint8, copy=False)
    if batch.dtype == np.bool_:
        return batch.astype(np.uint8) * np.uint8(255)
    rows = batch.reshape(len(batch), -1)
    low, high = rows.min(axis=1), rows.max(axis=1)
    refuse(~(np.isfinite(low) & np.isfinite(high)), "the image holds NaN or infinity")
    refuse(low < 0, "the image holds negative values; send pixels without normalising them")
    if batch.dtype.kind == "u" and batch.dtype.itemsize == 2:
        refuse((high > 0) & (high < 256), "16-bit values all below 256 are ambiguous; use uint8")
        return (batch >> 8).astype(np.uint8)
    if batch.dtype.kind == "f":
        if high.max() <= 1 + 1e-6:
            return np.rint(batch.astype(np.float32) * 255).astype(np.uint8)
        advice = "use uint8, or floats from 0 to 1"
        refuse((high > 1) & (rows % 1).any(axis=1), f"the image has fractions above 1; {advice}")
        refuse((high > 0) & (high <= 1), f"this image ends at 1 but others go above it; {advice}")
    refuse(high > 255, "the image holds values above 255; use uint8, or uint16 for 16 bits")
    return batch.astype(np.uint8)


def refuse(faulty: Array | np.bool_, detail: str, start: int = 0) -> None:
    """Raise for the first item that the (N,) mask marks."""
    if faulty.any():
        raise InputError(detail, index=start + int(faulty.argmax()))
