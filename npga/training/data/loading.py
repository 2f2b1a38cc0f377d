"""A source, as a training set."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import IO

import numpy as np
import pyarrow as pa

from npga.errors import InputError
from npga.inputs.cells import text
from npga.inputs.groups import groups_in
from npga.inputs.reading import Broken, BrokenFilesError, Reader, read_images
from npga.inputs.sources import CHUNK_ROWS, Columns, Source
from npga.inputs.spec import Array, InputSpec, RowSpec
from npga.machine import cache_folder, map_in_order
from npga.training.data.copies import with_copies_grouped
from npga.training.data.dataset import Dataset
from npga.training.data.features import check_no_copy_of_label, spec_of_rows, text_columns
from npga.training.data.roles import Roles, assign_roles
from npga.training.data.survey import Survey, spec_of_arrays


def load_dataset(source: Source, asked: Columns, skip_broken: bool = False) -> Dataset:
    """Look at every sample now. They are decoded for each size on demand, into mapped files."""
    if source.doubts:
        raise InputError(source.doubts[0])
    source = _parsed_once(source)
    roles = assign_roles(source, asked)
    try:
        return _load(source, roles)
    except BrokenFilesError as first:
        broken, intact = _find_broken(source, roles.views)
        broken |= first.broken
        if not (skip_broken and intact):
            raise BrokenFilesError(broken, is_all=not intact) from None
    source = source.without(broken)
    data = _load(source, assign_roles(source, asked))
    return replace(data, notes=(*data.notes, *(f"skipped {fault}" for fault in broken.values())))


def _parsed_once(source: Source) -> Source:
    """A long table of text is gone through many times, so its cells are kept in a mapped file."""
    schema = source.head.table.schema
    is_text = source.head.array is None and set(schema.types) == {pa.string()}
    if not is_text or len(source.head) < CHUNK_ROWS:
        return source
    with _scratch() as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for chunk in source.chunks():
                writer.write(chunk.table.select(schema.names).cast(schema))
        file.flush()
        cells = pa.py_buffer(np.memmap(file, np.uint8, "r"))
    return replace(source, read=lambda: ((table, None) for table in pa.ipc.open_stream(cells)))


def _load(source: Source, roles: Roles) -> Dataset:
    files = _column(source, roles.views[0]) if roles.views and source.head.array is None else []

    def name_of(row: int) -> str:
        return (files[row] if files else "") or f"row {source.number_of(row)}"

    data = Dataset(
        spec=_image_spec(source, roles.views, name_of) if files else _array_spec(source, roles),
        samples=cache(partial(_decode_all, source)),
        label=roles.label,
        more_labels=roles.more_labels,
        is_one_class=roles.is_one_class,
        factors=roles.factors,
        groups=None if roles.group is None else groups_in(source, roles.group),
        roles=roles.of,
        notes=tuple(source.notes),
        name_of=name_of,
        decoders=partial(_decoders, source),
    )
    return with_copies_grouped(data)


def _column(source: Source, name: str) -> list[str]:
    return [cell for chunk in source.chunks() for cell in text(chunk, name)]


def _parsed[R](
    source: Source, views: Sequence[str], parse: Callable[[bytes], R]
) -> Iterator[tuple[list[list[R]], Broken]]:
    tasks = (task for chunk in source.chunks() for task in chunk.slices(64))
    return map_in_order(lambda task: read_images(source, task, views, parse), tasks)


def _image_spec(source: Source, views: tuple[str, ...], name_of: Callable[[int], str]) -> InputSpec:
    survey, rows = Survey(), []
    for found, broken in _parsed(source, views, survey.inspect):
        if broken:
            raise BrokenFilesError(broken)
        rows += found
    return survey.spec(rows, name_of, views)


def _find_broken(source: Source, views: Sequence[str]) -> tuple[Broken, int]:
    """Every row whose image cannot be read to its end, and the number of the others."""
    broken: Broken = {}
    intact = 0
    for found, faults in _parsed(source, views, lambda data: Survey(thorough=True).inspect(data)):
        broken |= faults
        intact += len(found)
    return broken, intact


def _array_spec(source: Source, roles: Roles) -> InputSpec:
    if (first := source.head.array) is not None and first.shape[1:] != (first[0].size or -1,):
        arrays = (chunk.array for chunk in source.chunks() if chunk.array is not None)
        return spec_of_arrays(arrays, roles.views)
    if first is None:
        discrete = [name for name, kind in roles.asked_for.items() if kind]
        kinds = text_columns(source, roles.features, discrete)
    else:
        kinds = RowSpec.unnamed(first[0].size)
    reader = Reader.bind(source, kinds)
    values = _mapped(map(reader.values, reader.chunks()), (len(kinds.columns),))
    for label in (roles.label, *roles.more_labels):
        check_no_copy_of_label(values, kinds.columns, label, allowed=roles.asked_for)
    return spec_of_rows(values, kinds)


def _decode_all(source: Source, spec: InputSpec) -> Array:
    reader = Reader.bind(source, spec)
    return _mapped(map_in_order(reader.read, reader.chunks()), spec.shape)


def _decoders(source: Source, spec: InputSpec, rows: Array) -> Iterator[Callable[[], Array]]:
    reader, wanted = Reader.bind(source, spec), set(rows.tolist())
    for chunk in source.chunks():
        yield from (partial(reader.read, one) for one in chunk.slices(1) if one.start in wanted)


def _mapped(batches: Iterable[Array], shape: tuple[int, ...]) -> Array:
    with _scratch() as file:
        for batch in batches:
            file.write(batch.tobytes())
        file.flush()
        return np.asarray(np.memmap(file, batch.dtype, "r")).reshape(-1, *shape)


@contextmanager
def _scratch() -> Iterator[IO[bytes]]:
    """The file has no name, so the system reclaims it however the process ends."""
    folder = cache_folder("samples")
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            yield file
    except OSError as error:
        error.filename = error.filename or str(folder)
        raise
