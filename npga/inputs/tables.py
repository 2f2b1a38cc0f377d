"""A table in any format, and the classes of one that has a column for each."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from npga.inputs.cells import holds_images, holds_only_numbers, parse_numbers
from npga.inputs.delimited import open_delimited
from npga.inputs.names import LABEL_NAMES, fold, listing
from npga.inputs.parquet import open_parquet
from npga.inputs.records import open_records
from npga.inputs.sources import Chunk, Source
from npga.inputs.spec import Array
from npga.inputs.workbooks import open_workbook

_NO_CLASS = ("unlabeled", "unlabelled")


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
    has_label = any(fold(name) in LABEL_NAMES for name in source.names)
    if has_label or not any(holds_images(source, name) for name in source.names):
        return source
    numeric = (name for name in source.names if holds_only_numbers(source, name))
    columns = [
        name for name in numeric if np.isin(_marks(source, source.head, [name]), (0, 1)).all()
    ]
    if len(columns) < 2 or not all(
        _is_one_hot(_marks(source, c, columns)) for c in source.chunks()
    ):
        return source
    classes = np.array(["", *("" if fold(name) in _NO_CLASS else name for name in columns)])

    def read() -> Iterator[tuple[pa.RecordBatch, None]]:
        for chunk in source.chunks():
            places = _marks(source, chunk, columns) @ np.arange(1, len(classes))
            yield chunk.table.append_column("label", pa.array(classes[places.astype(int)])), None

    remark = f"'label' is the one of these columns that holds 1: {listing(columns)}"
    return replace(source, read=read, remarks=(*source.remarks, remark))


def _marks(source: Source, chunk: Chunk, columns: list[str]) -> Array:
    return np.stack([parse_numbers(source, chunk, name)[0] for name in columns], axis=1)


def _is_one_hot(marks: Array) -> bool:
    return bool(np.isin(marks, (0, 1)).all() and marks.sum(axis=1).max() <= 1)
