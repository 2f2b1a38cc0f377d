"""A table in any format, and the classes of one that has a column for each."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa

from npga.inputs.cells import holds_images, parse_numbers, text
from npga.inputs.delimited import open_delimited
from npga.inputs.names import fold, listing
from npga.inputs.parquet import open_parquet
from npga.inputs.records import open_records
from npga.inputs.sources import Chunk, Source
from npga.inputs.spec import Array
from npga.inputs.workbooks import open_workbook

_NO_CLASS = ("unlabeled", "unlabelled")
_MOSTLY = 0.9


def open_table(path: Path, split: str) -> Source | None:
    """None if the suffix is not a table's."""
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            return open_delimited(path)
        case ".parquet" | ".pq":
            return open_parquet([path])
        case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
            return open_workbook(path, split)
        case ".json" | ".jsonl" | ".ndjson":
            return open_records(path)
    return None


def with_one_hot_label(source: Source) -> Source:
    """A table of images with a column of 0 and 1 for each class gains the column `label`."""
    if not (columns := _mark_columns(source)) or one_hot_fault(source):
        return source
    classes = np.array(["", *("" if fold(name) in _NO_CLASS else name for name in columns)])

    def read() -> Iterator[tuple[pa.RecordBatch, None]]:
        for chunk in source.chunks():
            places = _marks(source, chunk, columns) @ np.arange(1, len(classes))
            yield chunk.table.append_column("label", pa.array(classes[places.astype(int)])), None

    remark = f"'label' is the one of these columns that holds 1: {listing(columns)}"
    return replace(source, read=read, remarks=(*source.remarks, remark))


def one_hot_fault(source: Source) -> str | None:
    """Why columns that look like one for each class make no label."""
    columns = _mark_columns(source)
    for chunk in source.chunks() if columns else ():
        marks = _marks(source, chunk, columns)
        if len(odd := np.argwhere(~np.isin(marks, (0, 1)))):
            row, name = odd[0, 0], columns[odd[0, 1]]
            found = f"holds {text(chunk, name)[row][:40]!r} in column {name!r}, not 0 or 1"
        elif len(several := np.flatnonzero(marks.sum(axis=1) > 1)):
            row = several[0]
            found = f"holds 1 in each of {listing([*compress(columns, marks[row])])}"
        else:
            continue
        return f"its columns are not one for each class, since row {chunk.start + row + 1} {found}"
    return None


def _mark_columns(source: Source) -> list[str]:
    """Those of a table of images with no label that hold 0 and 1, but for a slip of the hand."""
    if source.label_columns or not any(holds_images(source, name) for name in source.names):
        return []

    def holds_marks(name: str) -> bool:
        if pa.types.is_nested(source.head.table[name].type) or holds_images(source, name):
            return False
        values, is_text = parse_numbers(source, source.head, name)
        filled = values[is_text | ~np.isnan(values)]
        return bool(np.isin(filled, (0, 1)).sum() > _MOSTLY * len(filled))

    columns = list(filter(holds_marks, source.names))
    return columns if columns[1:] else []


def _marks(source: Source, chunk: Chunk, columns: list[str]) -> Array:
    """An empty cell is 0, and text is -1."""
    parsed = (parse_numbers(source, chunk, name) for name in columns)
    return np.stack([np.where(is_text, -1, np.nan_to_num(v)) for v, is_text in parsed], axis=1)
