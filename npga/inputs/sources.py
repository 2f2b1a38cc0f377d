"""Every kind of DATA as one thing: a stream of rows with named columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from npga.errors import InputError
from npga.inputs.names import listing
from npga.inputs.spec import Array, Frozen
from npga.inputs.values import Notation

type LeftOut = Mapping[str, Sequence[str]]
"""For each reason, the files, folders or arrays that are not read."""

CHUNK_ROWS = 1024
CHUNK_BYTES = 1 << 22


class Columns(Frozen):
    """The roles that the user, a config file or a named set gives to columns."""

    label: str | None = None
    factors: tuple[str, ...] = ()
    """Each as COL, COL:discrete, COL:continuous or COL:periodic=PERIOD."""
    group: str | None = None
    ignore: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    """Columns to use as input whatever they look like. COL:discrete holds categories."""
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
    notation: Notation = "unstated"
    columns: Columns = field(default_factory=Columns)
    """The roles that hold unless the user gives others."""
    image_columns: tuple[str, ...] = ()
    """Columns that are known to name images, whatever the names end in."""
    files: tuple[Path, ...] = ()
    """The tables of the data set, which no output may replace."""
    left_out: LeftOut = field(default_factory=dict)
    doubts: tuple[str, ...] = ()
    """Why the classes cannot be trusted. They stop training, but not encoding."""

    def chunks(self) -> Iterator[Chunk]:
        start = 0
        for table, array in self.read():
            if len(chunk := Chunk(start, table, array)):
                yield chunk
                start += len(chunk)
        if not start:
            raise InputError("; ".join([f"{self.name} holds no rows or images", *self.notes]))

    @cached_property
    def head(self) -> Chunk:
        return next(self.chunks())

    @property
    def names(self) -> list[str]:
        return list(self.head.table.schema.names)

    @property
    def notes(self) -> list[str]:
        return [f"left out, {why}: {listing(what, 6)}" for why, what in self.left_out.items()]

    def error(self, row: int, detail: str) -> InputError:
        """An error about a row, which people count from 1."""
        return InputError(f"{self.name}, row {row + 1}: {detail}")


def from_arrays(
    name: str, x: Array | None, values: Mapping[str, Array], columns: Columns
) -> Source:
    """Samples that are in memory already, with one array for each other column."""
    whole = Chunk(0, pa.record_batch(dict(values)), x)
    rows = CHUNK_ROWS if x is None else rows_per_chunk(x[0].nbytes)
    return Source(name, lambda: ((c.table, c.array) for c in whole.slices(rows)), columns=columns)


def rows_per_chunk(row_bytes: int) -> int:
    return max(1, CHUNK_BYTES // max(1, row_bytes))
