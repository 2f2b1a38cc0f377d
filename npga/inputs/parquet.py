"""Parquet files, whole or in shards, as Hugging Face's `datasets` and others write them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from npga.errors import InputError
from npga.inputs.grids import check_distinct
from npga.inputs.sources import CHUNK_BYTES, CHUNK_ROWS, Source


def open_parquet(shards: Sequence[Path]) -> Source:
    name = str(shards[0]) + (f" and {len(shards) - 1:,} more" if shards[1:] else "")
    return Source(name, partial(_read, shards), shards[0].parent, files=tuple(shards))


def _read(shards: Sequence[Path]) -> Iterator[tuple[pa.RecordBatch, None]]:
    first = None
    for path in shards:
        try:
            with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
                schema = file.schema_arrow
                check_distinct(schema.names, str(path))
                if set(schema.names) != (first := first or set(schema.names)):
                    raise InputError(f"{path} has other columns than {shards[0]}")
                classes = _class_names(schema)
                for table in file.iter_batches(_rows_per_chunk(file), use_threads=False):
                    yield _named(table, classes), None
        except pa.ArrowException as error:
            raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def _rows_per_chunk(file: pyarrow.parquet.ParquetFile) -> int:
    """Fewer where the rows hold images."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    row_bytes = sum(group.total_byte_size for group in groups) / max(1, file.metadata.num_rows)
    by_count = max(CHUNK_ROWS, CHUNK_BYTES // (8 * max(1, len(file.schema))) // 4)
    return max(1, min(by_count, int(4 * CHUNK_BYTES / max(1, row_bytes))))


def _class_names(schema: pa.Schema) -> dict[str, pa.Array]:
    """`datasets` stores a class as its number, and the names beside the schema."""
    with suppress(LookupError, TypeError, AttributeError, orjson.JSONDecodeError):
        features = orjson.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: pa.array(features[name]["names"], pa.string())
            for name, kind in zip(schema.names, schema.types, strict=True)
            if pa.types.is_integer(kind) and "names" in features.get(name, ())
        }
    return {}


def _named(table: pa.RecordBatch, classes: dict[str, pa.Array]) -> pa.RecordBatch:
    for column, names in classes.items():
        numbers = pc.if_else(pc.less(table[column], 0), None, table[column])  # -1 is no label.
        table = table.set_column(table.schema.get_field_index(column), column, names.take(numbers))
    return table
