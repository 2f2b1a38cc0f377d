"""The named data sets, and opening DATA of any kind."""

from importlib import import_module
from pathlib import Path

from npga.errors import InputError
from npga.inputs.opening import open_path
from npga.inputs.sources import Count, Source, uncounted

SPLITS = {
    "digits": ("train", "test"),
    "fashion-mnist": ("train", "test"),
    "oil-flow": ("train", "validation", "test"),
    "small-norb": ("train", "test"),
}


def open_data(
    data: str,
    split: str = "train",
    data_dir: Path | None = None,
    images: Path | None = None,
    count: Count = uncounted,
) -> Source:
    """Open a path, or else a named set. With `data_dir`, the name comes first."""
    if data not in SPLITS or (data_dir is None and Path(data).exists()):
        return open_path(Path(data), split, images, count)
    if images:
        raise InputError(f"--images is for a table that names images, which {data} is not")
    if split not in SPLITS[data]:
        raise InputError(f"{data} has no split {split!r}, only {', '.join(SPLITS[data])}")
    source: Source = import_module(f"{__name__}.{data.replace('-', '_')}").load(split, data_dir)
    return source
