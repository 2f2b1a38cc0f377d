"""An .npz archive: the samples in `x`, which are streamed, and an array for each other column."""

import math
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from npga.errors import InputError
from npga.inputs.arrays import read_npy_header, view_bytes
from npga.inputs.names import listing
from npga.inputs.sources import Source, rows_per_chunk
from npga.inputs.spec import Array


def open_npz(path: Path) -> Source:
    with _reading(path), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        if (samples := members.pop("x", None) or members.pop("X", None)) is None:
            raise InputError(f"it has no array 'x', only {listing(members)}")
        with archive.open(samples) as stream:
            rows = read_npy_header(stream)[0][0]
        columns, left_out = {}, defaultdict(list)
        for name, member in members.items():
            with archive.open(member) as stream:
                values = np.load(stream) if member.endswith(".npy") else np.empty(())
            if values.shape not in ((rows,), (rows, 1)):
                left_out[f"not one value for each of the {rows:,} samples"].append(name)
            elif values.dtype.kind not in "biufUS":
                left_out["neither text nor real numbers"].append(name)
            else:
                columns[name] = _column(values.ravel())
    read = partial(_read, path, samples, pa.record_batch(columns))
    return Source(str(path), read, left_out=left_out)


def _column(values: Array) -> Array:
    """In a type that Arrow has."""
    if values.dtype.kind == "S":
        return np.char.decode(values)
    if values.dtype.kind == "f" and values.itemsize not in (4, 8):
        return values.astype(np.float64)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _read(path: Path, member: str, table: pa.RecordBatch) -> Iterator[tuple[pa.RecordBatch, Array]]:
    with _reading(path), zipfile.ZipFile(path) as archive, archive.open(member) as stream:
        shape, fortran, dtype = read_npy_header(stream)
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        rows = max(1, shape[0]) if fortran else rows_per_chunk(row_bytes)
        for at in range(0, shape[0], rows):
            count = min(rows, shape[0] - at)
            data = memoryview(stream.read(count * row_bytes))
            yield table.slice(at, count), view_bytes(data, (count, *shape[1:]), dtype, fortran)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        advice = "; save text as dtype=str" if "allow_pickle" in str(error) else ""
        raise InputError(f"{path} cannot be read: {error}{advice}") from None
