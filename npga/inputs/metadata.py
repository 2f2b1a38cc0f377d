"""The tables that lie among a folder's images, and say more about them."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from npga.errors import InputError
from npga.inputs.cells import holds_images, text
from npga.inputs.locating import with_images_located
from npga.inputs.names import fold, listing
from npga.inputs.sources import Columns, Count, Source, in_memory
from npga.inputs.splits import role_in
from npga.inputs.tables import open_table, with_one_hot_label

_METADATA = ("metadata", "_classes")
"""As Hugging Face and Roboflow name theirs."""
_MOST_TRIED = 8


def with_metadata(images: Source, tables: Sequence[Path], split: str, count: Count) -> Source:
    """A folder's listing, with the columns of its metadata files.

    Without one, a lone table that names the images will do, but does not overrule class folders.
    """
    rows = pa.Table.from_batches(chunk.table for chunk in images.chunks())
    has_classes = len(set(rows["label"].unique().to_pylist()) - {""}) > 1
    named = [path for path in tables if _is_metadata(path)]
    paths, found = cache(lambda: _paths(images, "image")), []
    for path in named or _that_may_label(tables, split):
        try:
            if not (source := _open(path, split, count)):
                continue
            if len(_views(source)) > 1:
                if len(named) == 1 or not (named or has_classes):
                    return source
            elif len(about := _rows_about(set(paths()), source, images.base)):
                found.append((source, about))
        except InputError:
            if named:  # Nothing says that any other table was meant for us.
                raise
    if not found or (not named and len(found) > 1):
        remarks = (f"{path} names none of these images" for path in named)
        return replace(images, remarks=(*images.remarks, *remarks))
    about = pa.concat_tables([table for _, table in found], promote_options="default")
    if has_classes and not named:
        about = about.drop_columns([name for name in about.column_names if fold(name) == "label"])
    if not has_classes or "label" in map(fold, about.column_names):
        images = replace(images, columns=Columns(), doubts=())
    return _joined(images, rows, paths(), about, [source for source, _ in found])


def _joined(
    images: Source, rows: pa.Table, paths: list[str], about: pa.Table, tables: Sequence[Source]
) -> Source:
    places = pc.index_in(pa.array(paths), about["image"].combine_chunks())
    kept = {n: rows[n] for n in rows.column_names if n != "label" or images.columns.label}
    added = {name: about[name].take(places) for name in about.column_names if name != "image"}
    remarks = [f"more columns come from {listing([table.name for table in tables], 3)}"]
    remarks += dict.fromkeys(remark for table in tables for remark in table.remarks)
    if absent := rows["image"].filter(places.is_null()).to_pylist():
        remarks.append(f"no row there names {listing(absent, 6)}")
    if gone := sorted(set(about["image"].to_pylist()) - set(paths)):
        remarks.append(f"rows there name no image of the folder: {listing(gone, 6)}")
    return replace(
        images,
        read=in_memory(pa.table(kept | added)),
        notation=tables[0].notation,
        files=tuple(path for table in tables for path in table.files),
        remarks=(*images.remarks, *remarks),
    )


def _is_metadata(path: Path) -> bool:
    """A metadata.json describes the whole set, as a rule."""
    return path.stem.lower() in _METADATA and path.suffix.lower() != ".json"


def _open(path: Path, split: str, count: Count) -> Source | None:
    """None unless it is a table that says something of images."""
    if (source := open_table(path, split)) is None or len(source.names) < 2:
        return None
    source = with_one_hot_label(with_images_located(source, None, split, count))
    return replace(source, files=(path,)) if _views(source) else None


def _that_may_label(tables: Sequence[Path], split: str) -> list[Path]:
    """The split's own table comes first. A sample submission has labels too, but made-up ones."""
    others = [path for path in tables if "submission" not in path.stem.lower()]
    own = [path for path in others if role_in(split) and role_in(path.stem) == role_in(split)]
    found = own or [path for path in others if not role_in(path.stem)]
    return found if len(found) <= _MOST_TRIED else []


def _views(source: Source) -> list[str]:
    return [name for name in source.names if holds_images(source, name)]


def _paths(source: Source, column: str) -> list[str]:
    cells = (cell for chunk in source.chunks() for cell in text(chunk, column))
    return [os.path.abspath(source.path_of(cell)) for cell in cells]  # noqa: PTH100


def _rows_about(images: set[str], source: Source, folder: Path) -> pa.Table:
    """The table as text, with whole paths as `image`. A table above the splits has others' rows."""
    view, *_ = _views(source)
    paths = _paths(source, view)
    if twice := [path for path, times in Counter(paths).items() if times > 1 and path in images]:
        raise InputError(
            f"{source.name} has several rows for {twice[0]}; keep one, or give the table as DATA"
        )
    plain = (field.name for field in source.head.table.schema if not pa.types.is_nested(field.type))
    columns: dict[str, list[str]] = {name: [] for name in plain if name not in (view, "image")}
    for chunk in source.chunks():
        for name, cells in columns.items():
            cells += text(chunk, name)
    table = pa.table({"image": paths} | columns)
    inside = pc.starts_with(table["image"], os.path.abspath(folder) + os.sep)  # noqa: PTH100
    return table.filter(inside) if images.intersection(paths) else table.slice(0, 0)
