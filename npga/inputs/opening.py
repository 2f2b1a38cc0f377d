"""A path to the source that reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from npga.errors import InputError, NotFoundError
from npga.inputs.folders import NOT_IMAGES, UNREAD, open_folder
from npga.inputs.images import is_image_file, is_image_name
from npga.inputs.locating import with_images_located
from npga.inputs.metadata import with_metadata
from npga.inputs.npz import open_npz
from npga.inputs.parquet import open_parquet
from npga.inputs.sources import Count, Source, in_memory, uncounted
from npga.inputs.splits import TABLES, choose_shards, find_split, is_shard, is_visible
from npga.inputs.tables import open_table, with_one_hot_label

_WITH_JSON = (*TABLES, ".json")
_ILLUSTRATIONS = 10
"""So few images beside Parquet shards are a logo or examples."""


def open_path(
    path: Path, split: str, images: Path | None = None, count: Count = uncounted
) -> Source:
    """Open a folder, a table or an archive.

    `split` chooses within a folder of splits, and `images` is where a table's images are.
    """
    if not path.exists():
        raise NotFoundError(f"there is no file, folder or named data set {str(path)!r}")
    if not path.is_dir():
        return _open_files([path], split, images, count)
    found = find_split(path, split)
    if found.path.is_dir():
        source = open_folder(found.path, found.others, count)
        source = _with_tables(source, found.beside, split, images, count)
    else:
        source = _open_files([found.path], split, images, count)
    why = "not part of" if found.path.is_dir() else "unless named in"
    beside = [str(other.relative_to(path)) for other in found.beside if other not in source.files]
    left_out = {f"{why} {found.path.name}": beside} if beside else {}
    return replace(
        source, files=(*source.files, *found.tables), left_out={**left_out, **source.left_out}
    )


def _with_tables(
    folder: Source, beside: Sequence[Path], split: str, images: Path | None, count: Count
) -> Source:
    """A folder's tables describe its images or, if it has none, are the data."""
    others = folder.left_out.get(NOT_IMAGES, ())
    inside = {folder.base / name: name for name in others if name.lower().endswith(_WITH_JSON)}
    pictures = (
        [name for table, _ in folder.read() for name in table["image"].to_pylist()]
        if inside
        else []
    )
    if len(pictures) <= _ILLUSTRATIONS and any(is_shard(path.name) for path in inside):
        folder = replace(
            folder,
            read=lambda: iter(()),
            left_out={**folder.left_out, "beside the shards": pictures},
        )
    if next(folder.read(), None) is not None:
        if images:
            raise InputError(f"--images is for a table, but {folder.name} is a folder of images")
        near = [p for p in beside if is_visible(p.name) and p.name.lower().endswith(_WITH_JSON)]
        tables = [*inside, *filter(Path.is_file, near)]
        source = with_metadata(folder, tables, split, count) if tables else folder
    elif UNREAD not in folder.left_out and (shards := choose_shards(_data(inside), split)):
        source = _open_files(shards, split, images, count)
    else:
        return folder
    used = {inside.get(path) for path in source.files}
    left_out = {**folder.left_out, NOT_IMAGES: [name for name in others if name not in used]}
    return replace(source, left_out={why: what for why, what in left_out.items() if what})


def _data(tables: Mapping[Path, str]) -> list[Path]:
    """Of the tables below a folder, Parquet files and those at the top."""
    at_top = (p for p, name in tables.items() if "/" not in name and p.suffix.lower() in TABLES)
    return [path for path in tables if path.suffix.lower() == ".parquet"] or list(at_top)


def _open_files(paths: Sequence[Path], split: str, images: Path | None, count: Count) -> Source:
    """One file, or the shards of a Parquet table."""
    path = paths[0]
    if table := open_parquet(paths) if paths[1:] else open_table(path, split):
        source = with_one_hot_label(with_images_located(table, images, split, count))
    elif images:
        raise InputError(f"--images is for a table that names images, which {path} is not")
    elif path.suffix.lower() == ".npz":
        source = open_npz(path)
    elif is_image_name(path.name) or is_image_file(str(path)):
        rows = in_memory(pa.table({"image": [path.name]}))
        source = Source(str(path), rows, path.parent, image_columns=("image",))
    else:
        raise InputError(
            f"{path} is not a folder, an image, or a table: "
            ".csv, .tsv, .xlsx, .parquet, .jsonl or .npz"
        )
    return replace(source, files=tuple(paths))
