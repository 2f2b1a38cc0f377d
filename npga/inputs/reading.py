"""A source's rows as a model's input."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from npga.errors import InputError
from npga.inputs.arrays import conform
from npga.inputs.cells import dates, day_first_in, holds_images, images, numbers, places
from npga.inputs.images import decode
from npga.inputs.names import find_columns
from npga.inputs.rows import to_input
from npga.inputs.sources import Chunk, Source
from npga.inputs.spec import Array, ImageSpec, InputSpec, RowSpec

type Broken = dict[int, str]
"""For each row whose image cannot be read, the file and the cause."""


class BrokenFilesError(InputError):
    """Lists every broken file, unless no file at all could be read."""

    def __init__(self, broken: Broken, is_all: bool = False) -> None:
        faults = [broken[row] for row in sorted(broken)]
        heading = f"{len(faults):,} of the images cannot be read; mend them, or say --skip-broken"
        if is_all:
            heading, faults = "no image can be read, beginning with these", faults[:3]
        message = "\n  ".join([f"{heading}:", *faults])
        if len(faults) == 1 and not is_all:
            message = f"{faults[0]}; mend it, or say --skip-broken"
        super().__init__(message)
        self.broken = broken


@dataclass(frozen=True)
class Reader:
    """Reads chunks of one source for one input spec."""

    source: Source
    spec: InputSpec
    columns: tuple[str, ...]
    """The source's image or feature columns, in the spec's order."""

    @classmethod
    def bind(cls, source: Source, spec: InputSpec) -> Reader:
        """Find the spec's columns in the source, wherever they stand."""
        if source.head.array is not None:
            return cls(source, spec, ())
        if isinstance(spec, RowSpec):
            columns = tuple(find_columns(spec.columns, source.names))
            return cls(source, _with_date_order_of(source, spec), columns)
        views = [name for name in source.names if holds_images(source, name)]
        if len(views) == len(spec.views) == 1:
            return cls(source, spec, tuple(views))
        return cls(source, spec, tuple(find_columns(spec.views, source.names)))

    @property
    def reads_files(self) -> bool:
        return isinstance(self.spec, ImageSpec) and bool(self.columns)

    def chunks(self) -> Iterator[Chunk]:
        """The source in pieces that are small enough to share among cores."""
        for chunk in self.source.chunks():
            yield from chunk.slices(256) if isinstance(self.spec, ImageSpec) else [chunk]

    def read(self, chunk: Chunk) -> Array:
        """(len(chunk), *spec.shape), or an error that names the row."""
        if self.reads_files:
            samples, broken = self.read_intact(chunk, np.ones(len(chunk), bool))
            if broken:
                raise BrokenFilesError(broken)
            return samples
        with self.naming_rows(chunk):
            if chunk.array is not None:
                return conform(chunk.array, self.spec)
            assert isinstance(self.spec, RowSpec)
            return to_input(self.values(chunk), self.spec)

    def values(self, chunk: Chunk) -> Array:
        """For a model of rows, one number for each cell."""
        assert isinstance(self.spec, RowSpec)
        if chunk.array is not None:
            return chunk.array
        categories = {each.column: each for each in self.spec.categories}
        orders = {each.column: each.day_first for each in self.spec.dates}

        def read(column: str, name: str) -> Array:
            if column in categories:
                return places(chunk, name, categories[column])
            if column in orders:
                return dates(self.source, chunk, name, orders[column])
            return numbers(self.source, chunk, name)

        return np.stack([*map(read, self.spec.columns, self.columns, strict=True)], axis=1)

    @contextmanager
    def naming_rows(self, chunk: Chunk) -> Iterator[None]:
        """Turn an error's index within the chunk into its row in the source."""
        try:
            yield
        except InputError as error:
            if error.index is None:
                raise
            raise self.source.error(chunk.start + error.index, error.detail) from None

    def read_intact(self, chunk: Chunk, wanted: Array) -> tuple[Array, Broken]:
        """The wanted rows, but for those whose images cannot be read."""
        if not self.reads_files:
            samples = self.read(chunk)
            return samples if wanted.all() else samples[wanted], {}
        spec = self.spec
        assert isinstance(spec, ImageSpec)
        parse = partial(decode, spec=spec)
        pixels, broken = read_images(self.source, chunk, self.columns, parse, wanted)
        return np.array(pixels, np.uint8).reshape(-1, *spec.shape), broken


def _with_date_order_of(source: Source, spec: RowSpec) -> RowSpec:
    """What the source's own dates show comes before what the training table's did."""
    shown = (day_first_in(source, *find_columns([d.column], source.names)) for d in spec.dates)
    ordered = (
        each if order is None else each.model_copy(update={"day_first": order})
        for each, order in zip(spec.dates, shown, strict=True)
    )
    return spec.model_copy(update={"dates": tuple(ordered)})


def read_images[R](
    source: Source,
    chunk: Chunk,
    columns: Sequence[str],
    parse: Callable[[bytes], R],
    wanted: Array | None = None,
) -> tuple[list[list[R]], Broken]:
    """Parse each row's images. A row with one that fails is left out, and its file is named."""
    rows = list(zip(*(images(chunk, name) for name in columns), strict=True))
    parsed, broken = [], {}
    for i in range(len(rows)) if wanted is None else np.flatnonzero(wanted).tolist():
        views, faults = [], []
        for name, cell in zip(columns, rows[i], strict=True):
            try:
                views.append(parse(file_of(source, cell)))
            except InputError as error:
                where = f"{source.name}, row {source.number_of(chunk.start + i)}, column {name!r}"
                faults.append(f"{_shown(source, cell) or where}: {error.detail}")
        if faults:
            broken[chunk.start + i] = "; ".join(faults)
        else:
            parsed.append(views)
    return parsed, broken


def file_of(source: Source, cell: str | bytes) -> bytes:
    if isinstance(cell, bytes):
        return cell
    if not cell:
        raise InputError("it names no image")
    path = source.path_of(cell)
    try:
        return Path(path).read_bytes()
    except FileNotFoundError, ValueError:
        raise InputError("there is no such file; --images says where to look") from None
    except OSError as error:
        raise InputError(error.strerror or "it cannot be read") from None


def _shown(source: Source, cell: str | bytes) -> str:
    if isinstance(cell, bytes) or not cell:
        return ""
    try:
        path = os.path.normpath(source.path_of(cell))
    except InputError:
        path = cell
    return path if path.isprintable() else repr(path)
