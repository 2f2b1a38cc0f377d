"""A path to the source that reads it."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from npga.errors import InputError, NotFoundError
from npga.inputs.delimited import read_delimited, sniff
from npga.inputs.folders import open_folder
from npga.inputs.images import is_image_file, is_image_name
from npga.inputs.npz import open_npz
from npga.inputs.parquet import open_parquet
from npga.inputs.records import open_records
from npga.inputs.sources import Source
from npga.inputs.splits import find_split
from npga.inputs.workbooks import open_workbook


def open_path(path: Path, split: str) -> Source:
    """Open a folder, a table or an archive. `split` chooses within a folder of splits."""
    if not path.exists():
        raise NotFoundError(f"there is no file, folder or named data set {str(path)!r}")
    if not path.is_dir():
        return replace(_open_file(path, split), files=(path,))
    found = find_split(path, split)
    source = (
        open_folder(found.path, found.others)
        if found.path.is_dir()
        else _open_file(found.path, split)
    )
    beside = [str(other.relative_to(path)) for other in found.beside]
    why = "not part of" if found.path.is_dir() else "unless named in"
    left_out = {f"{why} {found.path.name}": beside} if beside else {}
    return replace(source, files=found.tables, left_out={**left_out, **source.left_out})


def _open_file(path: Path, split: str) -> Source:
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
            return open_parquet([path])
        case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
            return open_workbook(path, split)
        case ".json" | ".jsonl" | ".ndjson":
            return open_records(path)
        case ".npz":
            return open_npz(path)
    if is_image_name(path.name) or is_image_file(str(path)):
        row = (pa.record_batch({"image": [path.name]}), None)
        return Source(str(path), lambda: iter([row]), path.parent, image_columns=("image",))
    raise InputError(
        f"{path} is not a folder, an image, or a table: .csv, .tsv, .xlsx, .parquet, .jsonl or .npz"
    )
