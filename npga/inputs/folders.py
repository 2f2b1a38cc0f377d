"""A folder of images, whose subfolders are classes. Every file in it is read or accounted for."""

import os
import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import batched
from pathlib import Path, PurePosixPath

import pyarrow as pa

from npga.errors import InputError
from npga.inputs.images import is_image_file, is_image_name
from npga.inputs.names import fold
from npga.inputs.sources import CHUNK_ROWS, Columns, Count, Source, in_memory, uncounted
from npga.inputs.splits import is_visible, role_of

_UNREAD_FORMATS = frozenset(
    {".dcm", ".dicom", ".nii", ".gz", ".czi", ".nd2", ".lif", ".svs", ".fits", ".exr", ".hdr"}
    | {".cr2", ".cr3", ".nef", ".arw", ".dng", ".orf", ".raf", ".rw2", ".raw", ".jxl", ".qoi"}
    | {".svg", ".psd", ".pdf", ".eps", ".ico", ".pcx", ".dds", ".sgi", ".npy", ".npz", ".mat"}
    | {".h5", ".mp4", ".mov", ".avi", ".mkv", ".zip"}
)
"""Formats that hold pictures. A camera's raw file would open as TIFF, and give its thumbnail."""
_NEVER_IMAGES = frozenset({".txt", ".xml", ".json", ".csv", ".md", ".yaml", ".log", ".db"})
_IMAGES, UNREAD, NOT_IMAGES = "images", "in a format that npga does not read", "not images"
SUBFOLDER = "folder"
"""The column of each image's subfolder within its class."""


def open_folder(
    folder: Path, other_splits: Collection[Path] = (), count: Count = uncounted
) -> Source:
    found: dict[str, list[str]] = defaultdict(list)
    files = _walk(str(folder), "", {str(path) for path in other_splits}, ())
    for some in batched(files, CHUNK_ROWS, strict=False):
        for kind, name in some:
            found[kind].append(name)
        count(len(some))
    paths = found.pop(_IMAGES, [])
    wrapper = _wrapper(paths)
    columns = {"image": paths, "label": [_class_of(path, wrapper) for path in paths]}
    below = (path.removeprefix(wrapper).split("/", 2) for path in paths)
    if any(subfolders := [parts[1] if len(parts) > 2 else "" for parts in below]):
        columns[SUBFOLDER] = subfolders
    try:
        table = pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})
    except UnicodeEncodeError as error:
        raise InputError(f"{folder}: the name {error.object!r} is not UTF-8") from None
    counts = Counter(columns["label"])
    return Source(
        str(folder / wrapper),
        in_memory(table),
        folder,
        columns=Columns(label="label"),
        image_columns=("image",),
        left_out=dict(found),
        doubts=tuple(_doubts(folder / wrapper, counts, _lost(found, paths, wrapper))),
        remarks=(f"{wrapper} is a wrapper, since it holds only folders",) if wrapper else (),
    )


def _walk(
    folder: str, prefix: str, other_splits: set[str], above: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    """Each file's kind and name, in a fixed order. Unlike os.walk, it hides no error."""
    if (real := os.path.realpath(folder)) in above:
        yield "a link to a folder above it", prefix
        return
    with os.scandir(folder) as listed:
        entries = sorted(listed, key=lambda entry: entry.name)
    if not entries and prefix:
        yield "empty", prefix
    for entry in entries:
        name = prefix + entry.name
        if not is_visible(entry.name):
            yield "hidden", name
        elif other_splits and os.path.normpath(entry.path) in other_splits:
            yield "another split", name
        elif entry.is_dir():
            yield from _walk(entry.path, f"{name}/", other_splits, (*above, real))
        else:
            yield _IMAGES if is_image_name(entry.name) else _kind(entry), name


def _kind(entry: os.DirEntry[str]) -> str:
    suffix = PurePosixPath(entry.name).suffix.lower()
    if suffix in _UNREAD_FORMATS:
        return UNREAD
    if suffix not in _NEVER_IMAGES and entry.is_file() and is_image_file(entry.path):
        return _IMAGES
    return NOT_IMAGES


def _wrapper(paths: list[str]) -> str:
    """The lone folders that hold the classes, as an archive leaves them."""
    folders = {path.rpartition("/")[0] for path in paths}
    shared = posixpath.commonpath(folders) if folders else ""
    if shared in folders:  # It holds images, so it is a class.
        shared = shared.rpartition("/")[0]
    return shared and f"{shared}/"


def _class_of(path: str, wrapper: str) -> str:
    name, inside, _ = path.removeprefix(wrapper).partition("/")
    return unicodedata.normalize("NFC", name) if inside else ""


def _lost(found: dict[str, list[str]], paths: list[str], wrapper: str) -> list[str]:
    """Files in unread formats, but for those that lie beside a readable copy."""
    stems = {path.rpartition(".")[0] for path in paths} if UNREAD in found else set()
    unread = (path for path in found.get(UNREAD, ()) if path.rpartition(".")[0] not in stems)
    return [path.removeprefix(wrapper) for path in unread]


def _doubts(folder: Path, counts: Counter[str], lost: list[str]) -> Iterator[str]:
    examples = {_class_of(path, ""): path for path in lost}
    for name, count in Counter(_class_of(path, "") for path in lost).items():
        if name and count > counts[name]:
            yield (
                f"most of {folder / name} is in a format that npga does not read, as "
                f"{examples[name]} is; convert those files, or move them out"
            )
    for name in counts:
        # `valid` stands beside `invalid`, and `dev` and `eval` can be words of their own.
        if role_of(name) not in (None, "train") and fold(name) not in ("valid", "dev", "eval"):
            yield (
                f"{folder / name} may be a class or a split; if it is a split, move the classes "
                "into a folder called train, and if it is a class, rename it"
            )
