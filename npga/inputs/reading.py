"""A source's rows as a model's input."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal
from unicodedata import normalize

import numpy as np

from npga.errors import InputError
from npga.inputs.arrays import conform
from npga.inputs.cells import dates, day_first_in, holds_images, numbers, places, text
from npga.inputs.images import decode
from npga.inputs.names import find_columns
from npga.inputs.rows import to_input
from npga.inputs.sources import Chunk, Source
from npga.inputs.spec import Array, ImageSpec, InputSpec, RowSpec

_ACCENTS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")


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
        images = [name for name in source.names if holds_images(source, name)]
        if len(images) == len(spec.views) == 1:
            return cls(source, spec, tuple(images))
        return cls(source, spec, tuple(find_columns(spec.views, source.names)))

    def chunks(self) -> Iterator[Chunk]:
        """The source in pieces that are small enough to share among cores."""
        for chunk in self.source.chunks():
            yield from chunk.slices(256) if isinstance(self.spec, ImageSpec) else [chunk]

    def read(self, chunk: Chunk) -> Array:
        """(len(chunk), *spec.shape), or an error that names the row."""
        with self.naming_rows(chunk):
            if chunk.array is not None:
                return conform(chunk.array, self.spec)
            if isinstance(self.spec, ImageSpec):
                return self._read_images(chunk, self.spec)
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

    def _read_images(self, chunk: Chunk, spec: ImageSpec) -> Array:
        batch = np.empty((len(chunk), len(self.columns), *spec.shape[-3:]), np.uint8)
        for view, name in enumerate(self.columns):
            for row, cell in enumerate(text(chunk, name)):
                if not cell:
                    raise InputError(f"column {name!r} names no image", row)
                batch[row, view] = read_image(self.source, cell, lambda data: decode(data, spec))
        return batch.reshape(len(chunk), *spec.shape)


def _with_date_order_of(source: Source, spec: RowSpec) -> RowSpec:
    """What the source's own dates show comes before what the training table's did."""
    shown = (day_first_in(source, *find_columns([d.column], source.names)) for d in spec.dates)
    ordered = (
        each if order is None else each.model_copy(update={"day_first": order})
        for each, order in zip(spec.dates, shown, strict=True)
    )
    return spec.model_copy(update={"dates": tuple(ordered)})


def read_image[R](source: Source, cell: str, parse: Callable[[bytes], R]) -> R:
    """Parse the file that a cell names. Any failure names the file."""
    path = source.base / cell
    if ("\\" in cell or not cell.isascii()) and not path.exists():
        # As Windows separates folders, and as macOS and others spell accents.
        others = (normalize(form, cell.replace("\\", "/")) for form in _ACCENTS)
        path = next((source.base / c for c in others if (source.base / c).exists()), path)
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: {getattr(error, 'detail', error)}") from None
