"""Every kind of DATA as one thing: a stream of rows with named columns."""

import os
from bisect import bisect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from npga.errors import InputError
from npga.inputs.names import LABEL_NAMES, fold, listing
from npga.inputs.spec import Array, Frozen, optional
from npga.inputs.values import Notation

type LeftOut = Mapping[str, Sequence[str]]
"""For each reason, the files, folders or arrays that are not read."""

type Read = Callable[[], Iterator[tuple[pa.RecordBatch, Array | None]]]
type Count = Callable[[int], None]
"""Is told of so many more rows or files."""

CHUNK_ROWS = 1024
CHUNK_BYTES = 1 << 22
_ACCENTS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
_is_file = os.path.isfile


class Columns(Frozen):
    """The roles that the user, a config file or a named set gives to columns."""

    label: str | None = None
    more_labels: tuple[str, ...] = optional(())
    unlabelled: Literal["no-label", "one-class"] | None = optional()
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
    read: Read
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
    remarks: tuple[str, ...] = ()
    """What was decided in opening it."""
    find: Callable[[str], str | None] | None = None
    """The file of an image whose cell is not its path."""
    skipped: tuple[int, ...] = ()
    """The rows that are passed over, in ascending order."""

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
    def label_columns(self) -> list[str]:
        """Those that the source or their names say are a label."""
        own = self.columns.label
        return [own] if own else [name for name in self.names if fold(name) in LABEL_NAMES]

    @property
    def notes(self) -> list[str]:
        left_out = (f"left out, {why}: {listing(what, 6)}" for why, what in self.left_out.items())
        return [*self.remarks, *left_out]

    def path_of(self, cell: str) -> str:
        """The file that a cell names, which may not exist."""
        path = os.path.join(self.base, cell)  # noqa: PTH118 - Several times as quick as pathlib.
        if self.find and not _is_file(path):
            return self.find(cell) or path
        if ("\\" in cell or not cell.isascii()) and not _is_file(path):
            # As Windows separates folders, and as macOS and others spell accents.
            others = (normalize(form, path.replace("\\", "/")) for form in _ACCENTS)
            return next(filter(_is_file, others), path)
        return path

    def exists(self, cell: str) -> bool:
        return _is_file(self.path_of(cell))

    def without(self, rows: Collection[int]) -> Source:
        def read() -> Iterator[tuple[pa.RecordBatch, Array | None]]:
            for chunk in self.chunks():
                kept = np.array([chunk.start + i not in rows for i in range(len(chunk))])
                yield chunk.table.filter(kept), None if chunk.array is None else chunk.array[kept]

        return replace(self, read=read, skipped=tuple(sorted(rows)))

    def number_of(self, row: int) -> int:
        """As people count the rows: from 1, with the skipped ones."""
        return row + 1 + bisect(range(len(self.skipped)), row, key=lambda i: self.skipped[i] - i)

    def error(self, row: int, detail: str) -> InputError:
        return InputError(f"{self.name}, row {self.number_of(row)}: {detail}")


def uncounted(_more: int) -> None:
    pass


def in_memory(table: pa.Table) -> Read:
    return lambda: ((batch, None) for batch in table.to_batches(4 * CHUNK_ROWS) if len(batch))


def from_arrays(
    name: str, x: Array | None, values: Mapping[str, Array], columns: Columns
) -> Source:
    """Samples that are in memory already, with one array for each other column."""
    whole = Chunk(0, pa.record_batch(dict(values)), x)
    rows = CHUNK_ROWS if x is None else rows_per_chunk(x[0].nbytes)
    return Source(name, lambda: ((c.table, c.array) for c in whole.slices(rows)), columns=columns)


def rows_per_chunk(row_bytes: int) -> int:
    return max(1, CHUNK_BYTES // max(1, row_bytes))
