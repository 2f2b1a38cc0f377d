"""The demo set: scikit-learn's handwritten digits, enlarged, turned and lit in known ways.

The originals are by Alpaydin and Kaynak (1998), from the UCI repository, under CC BY 4.0.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from npga.inputs.sources import Columns, Source, from_arrays
from npga.inputs.spec import Array
from npga.machine import require_extra

SIDE = 24
COPIES = 4
MAX_TURN = 45
"""Degrees either way. Much further, and a 6 would be a 9."""
COLUMNS = Columns(
    label="digit", factors=("rotation:periodic=360", "lighting:discrete"), group="original"
)

_RAMP = np.tile(np.linspace(0.3, 1.0, SIDE), (SIDE, 1))
LIGHTS = {"left": _RAMP[:, ::-1], "right": _RAMP, "above": _RAMP.T[::-1], "below": _RAMP.T}


def load(split: str, data_dir: Path | None) -> Source:  # noqa: ARG001
    require_extra("train")
    from sklearn.datasets import load_digits

    digits = load_digits()
    is_test = np.arange(len(digits.target)) % 5 == 0
    originals = np.flatnonzero(is_test == (split == "test")).repeat(COPIES)
    random = np.random.default_rng(len(originals))
    turns = random.uniform(-MAX_TURN, MAX_TURN, len(originals)).round(1)
    lights = random.choice(list(LIGHTS), len(originals))
    images = np.stack(list(map(_render, digits.images[originals], turns, lights, strict=False)))
    values = {
        "digit": digits.target[originals],
        "rotation": turns % 360,
        "lighting": lights,
        "original": originals,
    }
    return from_arrays("digits", images, values, COLUMNS)


def _render(ink: Array, turn: float, light: str) -> Array:
    """An 8x8 digit with 17 levels of ink, turned anticlockwise, on a lit grey ground."""
    image = Image.fromarray(np.pad(ink, 1).astype(np.float32) / 16)
    image = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    turned = np.asarray(image.rotate(turn, Image.Resampling.BILINEAR)).clip(0, 1)
    return np.asarray((60 + 195 * turned) * LIGHTS[light]).round().astype(np.uint8)
