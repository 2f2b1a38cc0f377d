"""Every kind of DATA as one thing: a stream of rows with named columns."""

import math
import os
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from npga.errors import InputError, NotFoundError
from npga.inputs.arrays import read_npy_header, view_bytes
from npga.inputs.delimited import read_delimited, sniff
from npga.inputs.images import SUFFIXES
from npga.inputs.spec import Array, Frozen

_CHUNK_ROWS = 1024
_CHUNK_BYTES = 1 << 22
_SPLIT_FOLDERS = {"train", "test", "val", "valid", "validation"}


class Columns(Frozen):
    """The roles that the user, a config file or a named set gives to columns."""

    label: str | None = None
    factors: tuple[str, ...] = ()
    """Each as COL, COL:discrete, COL:continuous or COL:periodic=PERIOD."""
    group: str | None = None
    ignore: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    """Columns to use as input although they look like identifiers."""
    views: tuple[str, ...] = ()
    """The image columns, in order, where not all of them or not in the table's order."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows. `array` holds the samples where they are not in the columns."""

    start: int
    table: pa.RecordBatch
    array: Array | None = None

    def __len__(self) -> int:
        return len(self.table if self.array is None else self.array)

    def detached(self) -> Chunk:
        """A copy that does not drag along the larger table that it was cut from."""
        return Chunk(self.start, self.table.take(np.arange(len(self.table))), self.array)

    def slices(self, rows: int) -> Iterator[Chunk]:
        for at in range(0, len(self), rows):
            array = None if self.array is None else self.array[at : at + rows]
            yield Chunk(self.start + at, self.table.slice(at, rows), array)


@dataclass(frozen=True)
class Source:
    """A data set that can be read any number of times, in constant memory."""

    name: str
    read: Callable[[], Iterator[tuple[pa.RecordBatch, Array | None]]]
    base: Path = Path()
    """Image paths are relative to this folder."""
    decimal_comma: bool = False
    columns: Columns = field(default_factory=Columns)
    """The roles that hold unless the user gives others."""

    def chunks(self) -> Iterator[Chunk]:
        start = 0
        for table, array in self.read():
            if len(chunk := Chunk(start, table, array)):
                yield chunk
                start += len(chunk)
        if not start:
            raise InputError(f"{self.name} holds no rows or images")

    @cached_property
    def head(self) -> Chunk:
        return next(self.chunks())

    @property
    def names(self) -> list[str]:
        return list(self.head.table.schema.names)

    def error(self, row: int, detail: str) -> InputError:
        """An error about a row, which people count from 1."""
        return InputError(f"{self.name}, row {row + 1}: {detail}")


def open_path(path: Path, split: str) -> Source:
    """Open a folder, a table or an archive. `split` chooses within a folder of splits."""
    if not path.exists():
        raise NotFoundError(f"there is no file, folder or named data set {str(path)!r}")
    if path.is_dir():
        return _open_folder(path, split)
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            layout = sniff(path)
            return Source(
                str(path),
                lambda: ((table, None) for table in read_delimited(path, layout)),
                path.parent,
                layout.decimal_comma,
            )
        case ".parquet" | ".pq":
            return Source(str(path), partial(_read_parquet, path), path.parent)
        case ".npz":
            return Source(str(path), partial(_read_npz, path))
        case suffix if suffix in SUFFIXES:
            table = pa.record_batch({"image": [path.name]})
            return Source(str(path), lambda: iter([(table, None)]), path.parent)
    raise InputError(f"{path} is not a folder, an image, or a .csv, .tsv, .parquet or .npz file")


def from_arrays(
    name: str, x: Array | None, values: Mapping[str, Array], columns: Columns
) -> Source:
    """Samples that are in memory already, with one array for each other column."""
    whole = Chunk(0, pa.record_batch(dict(values)), x)
    rows = _CHUNK_ROWS if x is None else _rows_per_chunk(x[0].nbytes)
    return Source(name, lambda: ((c.table, c.array) for c in whole.slices(rows)), columns=columns)


def _open_folder(folder: Path, split: str) -> Source:
    inside = {path.name.lower(): path for path in folder.iterdir() if _is_visible(path.name)}
    subfolders = {name for name, path in inside.items() if path.is_dir()}
    if "train.csv" in inside or (
        "train" in subfolders and subfolders & _SPLIT_FOLDERS != {"train"}
    ):
        images, table = inside.get(split), inside.get(f"{split}.csv")
        if images and not (table and not any(path.is_dir() for path in images.iterdir())):
            folder = images
        elif table:
            return open_path(table, split)
        else:
            raise NotFoundError(f"{folder} has no split {split!r}; choose one with --split")
    elif subfolders == {"train"}:
        folder = inside["train"] if split == "train" else folder
    return Source(str(folder), partial(_read_folder, folder), folder)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _walk(folder: str, prefix: str = "") -> Iterator[str]:
    """Image files in a fixed order. Unlike os.walk, it does not pass over what it cannot list."""
    with os.scandir(folder) as entries:
        names = sorted((entry.name, entry.is_dir()) for entry in entries)
    for name, is_folder in names:
        if not _is_visible(name):
            continue
        if is_folder:
            yield from _walk(f"{folder}/{name}", f"{prefix}{name}/")
        elif name[name.rfind(".") :].lower() in SUFFIXES:
            yield prefix + name


def _read_folder(folder: Path) -> Iterator[tuple[pa.RecordBatch, None]]:
    files = _walk(str(folder))
    while paths := list(islice(files, _CHUNK_ROWS)):
        tops = (path.partition("/")[0] if "/" in path else "" for path in paths)
        labels = [unicodedata.normalize("NFC", top) for top in tops]
        try:
            yield pa.record_batch({"image": paths, "label": labels}), None
        except UnicodeEncodeError as error:
            raise InputError(f"{folder}: the name {error.object!r} is not UTF-8") from None


def _read_parquet(path: Path) -> Iterator[tuple[pa.RecordBatch, None]]:
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            rows = max(_CHUNK_ROWS, _CHUNK_BYTES // (8 * max(1, len(file.schema))) // 4)
            yield from ((table, None) for table in file.iter_batches(rows, use_threads=False))
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def _read_npz(path: Path) -> Iterator[tuple[pa.RecordBatch, Array]]:
    try:
        with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
            key = next((key for key in ("x", "X") if key in arrays), None)
            if key is None:
                raise InputError(f"it has no array 'x', only {', '.join(arrays) or 'nothing'}")
            with archive.open(f"{key}.npy") as stream:
                shape, fortran, dtype = read_npy_header(stream)
                table = _npz_columns({k: arrays[k] for k in arrays if k != key}, shape[0])
                row_bytes = math.prod(shape[1:]) * dtype.itemsize
                rows = max(1, shape[0]) if fortran else _rows_per_chunk(row_bytes)
                for at in range(0, shape[0], rows):
                    count = min(rows, shape[0] - at)
                    data = memoryview(stream.read(count * row_bytes))
                    x = view_bytes(data, (count, *shape[1:]), dtype, fortran)
                    yield table.slice(at, count), x
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        advice = "; save text as dtype=str" if "allow_pickle" in str(error) else ""
        raise InputError(f"{path} cannot be read: {error}{advice}") from None


def _npz_columns(arrays: Mapping[str, Array], rows: int) -> pa.RecordBatch:
    """The arrays that have one value a row. Others, such as a list of class names, are not."""
    fits = {name: v for name, v in arrays.items() if v.shape in ((rows,), (rows, 1))}
    return pa.record_batch({name: values.ravel() for name, values in fits.items()})


def _rows_per_chunk(row_bytes: int) -> int:
    return max(1, _CHUNK_BYTES // max(1, row_bytes))
