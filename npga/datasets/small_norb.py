"""small NORB: stereo pairs of 50 toys. LeCun, Huang and Bottou, CVPR 2004. For research use."""

from pathlib import Path

import numpy as np

from npga.datasets.files import read
from npga.inputs.sources import Columns, Source, from_arrays
from npga.inputs.spec import Array

URL = "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small"
STEMS = {
    "train": "smallnorb-5x46789x9x18x6x2x96x96-training",
    "test": "smallnorb-5x01235x9x18x6x2x96x96-testing",
}
CHECKSUMS = {
    "train": {
        "dat": "5ffd6272a07d32695ee1082a26a41a93a37aab8c28da047f8c34ed348d214873",
        "cat": "2784e542c1922060691090952b6cd6278879a216c90f81476f0f00256d42cdaa",
        "info": "de7eb932ebe7a4ee16217fead60660d0eb3d23632c2f4d1c51f88c501c17bf32",
    },
    "test": {
        "dat": "cf7104eed3e51174d2f65b66d1e5878b9da233b886f161b0d88f4510ba2c7474",
        "cat": "ecaf6d5bb8c3bc5eab9cf0258f6d2198dd474e016e374836fc097f2e5ff509ff",
        "info": "16adf314226327ee006d1a44db8cfef52773c06c829951d5653a9f6f310248a2",
    },
}
CATEGORIES = np.array(["animal", "human", "airplane", "truck", "car"])
COLUMNS = Columns(
    label="category",
    factors=("elevation:continuous", "azimuth:periodic=360", "lighting:discrete"),
    group="instance",
    views=("left", "right"),
)
_TYPES = {0x1E3D4C55: "u1", 0x1E3D4C54: "<i4"}


def load(split: str, data_dir: Path | None) -> Source:
    pairs, categories, info = (
        read(f"{URL}/{STEMS[split]}-{kind}.mat.gz", checksum, data_dir, _parse)
        for kind, checksum in CHECKSUMS[split].items()
    )
    values = {
        "category": CATEGORIES[categories],
        "instance": info[:, 0],
        "elevation": 30 + 5 * info[:, 1],
        "azimuth": 10 * info[:, 2],
        "lighting": info[:, 3],
    }
    return from_arrays("small-norb", pairs[..., None], values, COLUMNS)


def _parse(data: bytes) -> Array:
    """A magic number, the number of axes, at least three sizes, then the values."""
    magic, axes = np.frombuffer(data, "<i4", 2).tolist()
    if magic not in _TYPES:
        raise ValueError("it is not in the NORB binary format")
    shape = np.frombuffer(data, "<i4", axes, offset=8).tolist()
    return np.frombuffer(data, _TYPES[magic], offset=8 + 4 * max(3, axes)).reshape(shape)
