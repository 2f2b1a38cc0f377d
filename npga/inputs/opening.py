"""A path to the source that reads it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from npga.errors import InputError, NotFoundError
from npga.inputs.delimited import read_delimited, sniff
from npga.inputs.folders import open_folder
from npga.inputs.images import is_image_file, is_image_name
from npga.inputs.npz import open_npz
from npga.inputs.sources import CHUNK_BYTES, CHUNK_ROWS, Source
from npga.inputs.splits import find_split


def open_path(path: Path, split: str) -> Source:
    """Open a folder, a table or an archive. `split` chooses within a folder of splits."""
    if not path.exists():
        raise NotFoundError(f"there is no file, folder or named data set {str(path)!r}")
    if not path.is_dir():
        return replace(_open_file(path), files=(path,))
    found = find_split(path, split)
    source = (
        open_folder(found.path, found.others) if found.path.is_dir() else _open_file(found.path)
    )
    beside = [str(other.relative_to(path)) for other in found.beside]
    why = "not part of" if found.path.is_dir() else "unless named in"
    left_out = {f"{why} {found.path.name}": beside} if beside else {}
    return replace(source, files=found.tables, left_out={**left_out, **source.left_out})


def _open_file(path: Path) -> Source:
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            layout = sniff(path)
            return Source(
                str(path),
                lambda: ((table, None) for table in read_delimited(path, layout)),
                path.parent,
                layout.notation,
            )
        case ".parquet" | ".pq":
            return Source(str(path), partial(_read_parquet, path), path.parent)
        case ".npz":
            return open_npz(path)
    if is_image_name(path.name) or is_image_file(str(path)):
        row = (pa.record_batch({"image": [path.name]}), None)
        return Source(str(path), lambda: iter([row]), path.parent, image_columns=("image",))
    raise InputError(f"{path} is not a folder, an image, or a .csv, .tsv, .parquet or .npz file")


def _read_parquet(path: Path) -> Iterator[tuple[pa.RecordBatch, None]]:
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            for name, count in Counter(file.schema_arrow.names).most_common(1):
                if count > 1:
                    raise InputError(f"{path} has more than one column called {name!r}")
            rows = max(CHUNK_ROWS, CHUNK_BYTES // (8 * max(1, len(file.schema))) // 4)
            yield from ((table, None) for table in file.iter_batches(rows, use_threads=False))
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
