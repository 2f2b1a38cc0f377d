"""Samples as pictures inside a page."""

import base64
import io

import numpy as np
from PIL import Image

from npga.inputs.spec import Array, ImageSpec

_SIDE = 160
_SHARP_BELOW = 64


def shown_spec(spec: ImageSpec) -> ImageSpec:
    """The training images' own shape, since a person needs more pixels than a model may."""
    scale = min(1, _SIDE / max(spec.source_size))
    height, width = (max(1, round(side * scale)) for side in spec.source_size)
    return spec.model_copy(update={"height": height, "width": width})


def data_uri(sample: Array) -> str:
    """An (H, W, C) or (V, H, W, C) uint8 sample, with its views side by side."""
    if sample.shape[-1] not in (1, 3):  # Bands are shown as views are.
        sample = np.moveaxis(sample, -1, -3)[..., None]
    pixels = np.concatenate(sample.reshape(-1, *sample.shape[-3:]), axis=1)
    file, kind = io.BytesIO(), "png" if len(pixels) < _SHARP_BELOW else "jpeg"
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
