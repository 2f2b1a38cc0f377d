"""A source, as a training set."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

import numpy as np

from npga.errors import InputError
from npga.inputs.cells import names, text
from npga.inputs.names import fold
from npga.inputs.reading import Reader, read_image
from npga.inputs.sources import Columns, Source
from npga.inputs.spec import Array, InputSpec, RowSpec
from npga.machine import cache_folder, map_in_order
from npga.training.data.copies import with_copies_grouped
from npga.training.data.dataset import Dataset
from npga.training.data.features import check_no_copy_of_label, spec_of_rows, text_columns
from npga.training.data.roles import Roles, assign_roles
from npga.training.data.survey import Survey, spec_of_arrays


def load_dataset(source: Source, asked: Columns) -> Dataset:
    """Look at every sample now. They are decoded for each size on demand, into mapped files."""
    if source.doubts:
        raise InputError(source.doubts[0])
    roles = assign_roles(source, asked)
    files = [_column(source, name) for name in roles.views if source.head.array is None]
    spec = _image_spec(source, roles, files) if files else _array_spec(source, roles)
    data = Dataset(
        spec=spec,
        samples=cache(partial(_decode_all, source)),
        label=roles.label,
        factors=roles.factors,
        groups=None if roles.group is None else _groups(source, roles.group),
        roles=roles.of,
        notes=tuple(source.notes),
        name_of=files[0].__getitem__ if files else Dataset.name_of,
        decoders=partial(_decoders, source),
    )
    return with_copies_grouped(data)


def _column(source: Source, name: str) -> list[str]:
    cells = [cell for chunk in source.chunks() for cell in text(chunk, name)]
    if "" in cells:
        raise source.error(cells.index(""), f"column {name!r} names no image")
    return cells


def _groups(source: Source, name: str) -> Array:
    """Spellings that may mean one group are kept together, which can do no harm."""
    cells = [fold(cell) for chunk in source.chunks() for cell in names(source, chunk, name)]
    if "" in cells:
        raise source.error(cells.index(""), f"the group column {name!r} is empty")
    return np.unique(cells, return_inverse=True)[1]


def _image_spec(source: Source, roles: Roles, files: list[list[str]]) -> InputSpec:
    survey = Survey()
    return survey.spec(files, lambda cell: read_image(source, cell, survey.inspect), roles.views)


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
    check_no_copy_of_label(values, kinds.columns, roles.label, allowed=roles.asked_for)
    return spec_of_rows(values, kinds)


def _decode_all(source: Source, spec: InputSpec) -> Array:
    reader = Reader.bind(source, spec)
    return _mapped(map_in_order(reader.read, reader.chunks()), spec.shape)


def _decoders(source: Source, spec: InputSpec, rows: Array) -> Iterator[Callable[[], Array]]:
    reader, wanted = Reader.bind(source, spec), set(rows.tolist())
    for chunk in source.chunks():
        yield from (partial(reader.read, one) for one in chunk.slices(1) if one.start in wanted)


def _mapped(batches: Iterable[Array], shape: tuple[int, ...]) -> Array:
    """The file has no name, so the system reclaims it however the process ends."""
    with tempfile.TemporaryFile(dir=cache_folder("samples")) as file:
        for batch in batches:
            file.write(batch.tobytes())
        file.flush()
        return np.asarray(np.memmap(file, batch.dtype, "r")).reshape(-1, *shape)
