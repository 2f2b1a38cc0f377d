"""A model's input as the service shows it and as clients send it.

What is sent is raw: the service applies what the rule has learned, once.
"""

from typing import Any

import numpy as np

from npga.inputs.pixels import takes_eight_bits
from npga.inputs.spec import Array, ImageSpec, InputSpec


def shown(spec: InputSpec) -> dict[str, Any]:
    """The `input` of GET /models/NAME, beside which `rule` holds the whole spec.

    The first clients decode by `input` and reject any field that they do not know. So they get
    no such field where their codes would be right, and one that says what to do where not.
    """
    fields = spec.model_dump(mode="json", exclude={"decoding": {"strict"}})
    if isinstance(spec, ImageSpec):
        learned = bool(spec.decoding.levels or spec.decoding.reads_bands)
    else:
        learned = bool(spec.centre or spec.fill or spec.has_text)
    return fields | {"upgrade": "this model needs a newer npga client"} if learned else fields


def raw_dtype(spec: InputSpec) -> np.dtype[Any]:
    """The narrowest type that holds a sample as the user has it."""
    if isinstance(spec, ImageSpec):
        return np.dtype(np.uint8 if takes_eight_bits(spec.decoding) else np.float32)
    return np.dtype(np.float64 if spec.centre or spec.has_text else np.float32)


def raw_shape(spec: InputSpec) -> tuple[int, ...]:
    """One sample as the user has it: a row has one cell for each column."""
    return spec.shape if isinstance(spec, ImageSpec) else (len(spec.columns),)


def as_raw(batch: Array, spec: ImageSpec) -> Array:
    """Values that the rule takes to this batch of the graph's input."""
    if raw_dtype(spec) == batch.dtype:
        return batch
    assert spec.decoding.levels
    middles = np.linspace(*spec.decoding.levels, 513, dtype=np.float32)[1::2]
    return np.asarray(middles[batch])
