"""Bulk results to a file that appears whole or not at all."""

import io
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from npga.errors import InputError
from npga.inputs.arrays import npy_header
from npga.inputs.spec import Array
from npga.store.files import replacing
from npga.store.manifest import NOVELTY

type Write = Callable[[pa.RecordBatch], None]
_ROW_GROUP_BYTES = 1 << 23
_FORMULA = r"^([=+\-@\t\r])"
_PLAIN_NUMBER = r"^[-+]?\d+(\.\d+)?$"


def check_out(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse to write over the data, or over a file that the user did not name."""
    index = _index_of(path) if path.suffix.lower() == ".npy" else path
    for output, given in product({path, index}, inputs):
        if output.exists() and output.samefile(given):
            raise InputError(f"--out would overwrite the data, {output}")
    if index != path and index.exists():
        with index.open("rb") as file:
            if not re.match(rb'"row",.*"model","fingerprint"', file.readline(1 << 16)):
                raise InputError(f"--out would overwrite {index}, which npga did not write")


def write(path: Path, tables: Iterable[pa.RecordBatch], advance: Callable[[int], None]) -> int:
    """The suffix picks the format. Beside a .npy, NAME.rows.csv says where each row came from."""
    opener = {".csv": _csv, ".parquet": _parquet, ".npy": _npy}.get(path.suffix.lower())
    if opener is None:
        raise InputError(f"{path} must end in .npy, .parquet or .csv")
    with ExitStack() as stack:
        append, rows = None, 0
        file = stack.enter_context(replacing(path))
        for table in tables:
            append = append or opener(stack, file, path, table)
            append(table)
            advance(len(table))
            rows += len(table)
    return rows


def as_csv(table: pa.RecordBatch) -> bytes:
    file = io.BytesIO()
    pyarrow.csv.write_csv(_for_spreadsheets(table), file)
    return file.getvalue()


def _parquet(stack: ExitStack, file: IO[bytes], _path: Path, first: pa.RecordBatch) -> Write:
    repeating = [field.name for field in first.schema if pa.types.is_string(field.type)]
    writer = pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=repeating)
    waiting: list[pa.RecordBatch] = []

    def flush() -> None:
        if waiting:
            table = pa.Table.from_batches(waiting)
            waiting.clear()  # First, since a writer that has failed must not be given it again.
            writer.write_table(table)

    def append(table: pa.RecordBatch) -> None:
        waiting.append(table)
        if len(waiting) * table.nbytes > _ROW_GROUP_BYTES:
            flush()

    stack.enter_context(writer)
    stack.callback(flush)
    return append


def _csv(stack: ExitStack, file: IO[bytes], _path: Path, first: pa.RecordBatch) -> Write:
    writer = stack.enter_context(pyarrow.csv.CSVWriter(file, _for_spreadsheets(first).schema))
    return lambda table: writer.write(_for_spreadsheets(table))


def _npy(stack: ExitStack, file: IO[bytes], path: Path, first: pa.RecordBatch) -> Write:
    """The codes, the probabilities in the manifest's class order, or one number for each row."""
    names = first.schema.names
    wide = [name for name in names if name == "code" or name.startswith("probability_")]
    index = stack.enter_context(replacing(_index_of(path)))
    append_index = _csv(stack, index, path, first.drop_columns(wide))
    rows = 0

    def values_of(table: pa.RecordBatch) -> Array:
        if "code" in names:
            return _matrix(table["code"])
        if wide:
            return np.stack([table[name] for name in wide], axis=1)
        return np.asarray(table["label" if "label" in names else NOVELTY], np.float32)

    def append(table: pa.RecordBatch) -> None:
        nonlocal rows
        values = values_of(table)
        rows += len(values)
        file.seek(0)
        file.write(npy_header((rows, *values.shape[1:]), values.dtype))
        file.seek(0, 2)
        file.write(values.data)
        file.flush()  # A full disk must show before the index takes its place.
        append_index(table.drop_columns(wide))

    return append


def _index_of(path: Path) -> Path:
    return path.with_suffix(".rows.csv")


def _matrix(column: pa.Array) -> Array:
    return np.asarray(column.flatten()).reshape(len(column), -1)


def _for_spreadsheets(table: pa.RecordBatch) -> pa.RecordBatch:
    """One column for each unit of the code, and no text that could run as a formula."""
    columns: dict[str, pa.Array | Array] = {}
    for name, column in zip(table.schema.names, table.columns, strict=True):
        if pa.types.is_fixed_size_list(column.type):
            units = np.ascontiguousarray(_matrix(column).T)
            columns |= {f"{name}_{i}": unit for i, unit in enumerate(units)}
        else:
            safe = re.sub(_FORMULA, r"'\1", name)
            columns[safe] = _defused(column) if pa.types.is_string(column.type) else column
    return pa.record_batch(columns)


def _defused(cells: pa.Array) -> pa.Array:
    quoted = pc.replace_substring_regex(cells, _FORMULA, r"'\1")
    return pc.if_else(pc.match_substring_regex(cells, _PLAIN_NUMBER), cells, quoted)
