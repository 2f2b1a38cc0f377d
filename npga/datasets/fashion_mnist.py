"""Fashion-MNIST: 28x28 photographs of clothing. Xiao, Rasul and Vollgraf, 2017. MIT licence."""

from pathlib import Path

import numpy as np

from npga.datasets.files import read
from npga.inputs.sources import Columns, Source, from_arrays
from npga.inputs.spec import Array

URL = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"
CHECKSUMS = {
    "train": {
        "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
    },
    "test": {
        "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
    },
}
CLASSES = np.array(
    ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]
)


def load(split: str, data_dir: Path | None) -> Source:
    images, labels = (
        read(f"{URL}/{name}", checksum, data_dir, _parse)
        for name, checksum in CHECKSUMS[split].items()
    )
    return from_arrays("fashion-mnist", images, {"label": CLASSES[labels]}, Columns())


def _parse(data: bytes) -> Array:
    """IDX: two zeros, a type, the number of axes, big-endian sizes, then the bytes."""
    axes = int(np.frombuffer(data, np.uint8, 4)[3])
    shape = np.frombuffer(data, ">i4", axes, offset=4).tolist()
    return np.frombuffer(data, np.uint8, offset=4 + 4 * axes).reshape(shape)
