"""The tables that lie among a folder's images, and say more about them."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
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

    Where the folders give no classes, a lone table that names the images counts as one.
    """
    rows = pa.Table.from_batches(chunk.table for chunk in images.chunks())
    has_classes = len(set(rows["label"].unique().to_pylist()) - {""}) > 1
    if named := [path for path in tables if path.stem.lower() in _METADATA]:
        sources = [s for path in named if (s := _open(path, split, count))]
    else:
        sources = [] if has_classes else list(_that_may_label(tables, split, count))
    if len(sources) == 1 and len(_views(sources[0])) > 1:
        return sources[0]
    paths = _paths(images, "image") if sources else []
    found = [(s, table) for s in sources if len(table := _rows_about(set(paths), s, images.base))]
    if not found or (not named and len(found) > 1):
        return images
    about = pa.concat_tables([table for _, table in found], promote_options="default")
    places = pc.index_in(pa.array(paths), about["image"].combine_chunks())
    added = {name: about[name].take(places) for name in about.column_names if name != "image"}
    replaced = {*map(fold, added), *["label"] * (not has_classes)}
    kept = {name: rows[name] for name in rows.column_names if name not in replaced - {"image"}}
    used = tuple(path for source, _ in found for path in source.files)
    remarks = [f"more columns come from {listing(list(map(str, used)), 3)}"]
    remarks += dict.fromkeys(remark for source, _ in found for remark in source.remarks)
    if absent := rows["image"].filter(places.is_null()).to_pylist():
        remarks.append(f"no row there names {listing(absent, 6)}")
    if gone := sorted(set(about["image"].to_pylist()) - set(paths)):
        remarks.append(f"rows there name no image of the folder: {listing(gone, 6)}")
    return replace(
        images,
        read=in_memory(pa.table(kept | added)),
        notation=found[0][0].notation,
        columns=Columns() if "label" in replaced else images.columns,
        doubts=() if "label" in replaced else images.doubts,
        files=used,
        remarks=(*images.remarks, *remarks),
    )


def _open(path: Path, split: str, count: Count) -> Source | None:
    """None unless it is a table that names images."""
    if path.suffix.lower() == ".json" and path.stem.lower() in _METADATA:
        return None  # A description of the whole set, as a rule.
    if (source := open_table(path, split)) is None:
        return None
    source = with_one_hot_label(with_images_located(source, None, split, count))
    return replace(source, files=(path,)) if _views(source) else None


def _that_may_label(tables: Sequence[Path], split: str, count: Count) -> Iterator[Source]:
    """A competition's sample submission has labels too, but made-up ones."""
    for path in tables if len(tables) <= _MOST_TRIED else ():
        if "submission" not in path.stem.lower() and role_in(path.stem) in (None, role_in(split)):
            try:
                source = _open(path, split, count)
            except InputError:  # Nothing says that it was meant for us.
                continue
            if source and len(source.names) > 1:
                yield source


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
    columns: dict[str, list[str]] = {n: [] for n in source.names if n not in (view, "image")}
    for chunk in source.chunks():
        for name, cells in columns.items():
            cells += (
                text(chunk, name)
                if not pa.types.is_nested(chunk.table[name].type)
                else [""] * len(chunk)
            )
    table = pa.table({"image": paths} | columns)
    inside = pc.starts_with(table["image"], os.path.abspath(folder) + os.sep)  # noqa: PTH100
    return table.filter(inside) if images.intersection(paths) else table.slice(0, 0)
