"""Oil flow: 12 gamma-densitometry readings of a three-phase flow. Bishop and James, 1993."""

import io
from pathlib import Path

import numpy as np

from npga.datasets.files import read
from npga.inputs.sources import Columns, Source, from_arrays

URL = "https://github.com/lawrennd/datasets_mirror/raw/main/three_phase_oil_flow"
STEMS = {"train": "DataTrn", "validation": "DataVdn", "test": "DataTst"}
CHECKSUMS = {
    "DataTrn.txt": "ff1aeeceb204de936990bc22cc9d0e4ca7094e993a6d723509c60be0b0f2a136",
    "DataTrnLbls.txt": "15e5ce14ca8054ca34b984b8da7d8ffeff682f86af2772911e9deccdd4d438c0",
    "DataTst.txt": "f287fda27a2b6b9e93de22ebed7229d1c57bd7e3154d6291b66f99521816e466",
    "DataTstLbls.txt": "411dcc8d566cf1f9a40bdb16d9d0e2ddf934b534a840e508efd4be4ce5827d2f",
    "DataVdn.txt": "2faab71737820af032f8d418669dcda5342296cba53116c43fb9e76b45f51710",
    "DataVdnLbls.txt": "b6073b1f0719451cec67cddad533decf6448aa026482f872e211e848007ebbe8",
}
PHASES = np.array(["phase1", "phase2", "phase3"])


def load(split: str, data_dir: Path | None) -> Source:
    readings, one_hot = (
        read(f"{URL}/{name}", CHECKSUMS[name], data_dir, lambda data: np.loadtxt(io.BytesIO(data)))
        for name in (f"{STEMS[split]}.txt", f"{STEMS[split]}Lbls.txt")
    )
    values = {f"x{i}": column for i, column in enumerate(readings.T, 1)}
    values["phase"] = PHASES[one_hot.argmax(axis=1)]
    return from_arrays("oil-flow", None, values, Columns(label="phase"))
