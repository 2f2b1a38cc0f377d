"""What `fit` is given, as the trainer's data set."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from npga.errors import InputError
from npga.inputs.batches import to_batches, to_values
from npga.inputs.sources import Columns, Source, from_arrays
from npga.inputs.spec import Array, InputSpec, RowSpec, Target
from npga.machine import map_in_order
from npga.training.data.copies import with_copies_grouped
from npga.training.data.dataset import Dataset
from npga.training.data.features import spec_of_rows, text_columns
from npga.training.data.roles import read_factor
from npga.training.data.survey import Inspection, Survey, spec_of_arrays
from npga.training.targets import KINDS
from npga.training.targets.base import Observed


def make_dataset(
    x: Any,
    names: Sequence[str] | None,
    target: Target,
    values: Array,
    factors: Any,
    kinds: Mapping[str, str],
    groups: Any,
) -> Dataset:
    spec = _spec_of(x, names)
    label = KINDS[target.kind](target, values)
    observed = _observe_factors({} if factors is None else factors, kinds)
    if any(factor.target.name == label.target.name for factor in observed):
        raise InputError(f"a factor cannot be called {label.target.name!r}, as the label is")
    roles = dict.fromkeys(spec.columns if isinstance(spec, RowSpec) else (), "feature")
    roles |= {"label": "label"} | {f.target.name: f"{f.kind} factor" for f in observed}
    lengths = {len(x), len(label.values), *(len(f.values) for f in observed)}
    if len(lengths | {len(x if groups is None else groups)}) > 1:
        raise InputError("X, y, factors and groups must have one length")
    samples = cache(lambda spec: np.concatenate(list(to_batches(x, spec, 1024))))
    numbered = None if groups is None else np.unique(groups, return_inverse=True)[1]
    data = Dataset(spec, samples, label, observed, numbered, roles, decoders=partial(_decoders, x))
    return with_copies_grouped(data)


def _decoders(x: Any, spec: InputSpec, rows: Array) -> Iterator[Callable[[], Array]]:
    def decode(row: int) -> Array:
        return next(to_batches(x[row : row + 1], spec, 1))

    return (partial(decode, row) for row in rows.tolist())


def _spec_of(x: Any, names: Sequence[str] | None) -> InputSpec:
    if getattr(x, "ndim", 0) == 2 or hasattr(x, "columns"):
        unnamed = RowSpec.unnamed(x.shape[1])
        kinds = unnamed if names is None else RowSpec(columns=tuple(names))
        if hasattr(x, "columns"):
            kinds = _kinds_in(x, kinds.columns)
        return spec_of_rows(to_values(x, kinds), kinds)
    if not isinstance(next(iter(x)), str | os.PathLike | bytes | Image.Image):
        return spec_of_arrays(np.asarray(image)[None] for image in x)
    survey = Survey()

    def inspect(image: Any) -> list[Inspection]:
        held = isinstance(image, bytes | Image.Image)
        return [survey.inspect(image if held else Path(image).read_bytes())]

    return survey.spec(list(map_in_order(inspect, x)), "image {}".format, ("image",))


def _kinds_in(frame: Any, names: Sequence[str]) -> RowSpec:
    """Every column of a data frame is a feature, and pandas' categorical ones are discrete."""
    columns = dict(zip(names, (frame[label] for label in frame.columns), strict=True))
    arrays = {name: np.asarray(column) for name, column in columns.items()}
    cells = {n: a if a.dtype.kind in "biuf" else a.astype(str) for n, a in arrays.items()}
    discrete = [name for name, column in columns.items() if str(column.dtype) == "category"]
    return text_columns(from_arrays("X", None, cells, Columns()), names, discrete)


def _observe_factors(factors: Any, kinds: Mapping[str, str]) -> tuple[Observed, ...]:
    """A data frame, a mapping, or an (N,) or (N, F) array, read as a table's columns are."""
    columns: dict[str, Array]
    if hasattr(factors, "columns") or isinstance(factors, Mapping):
        columns = {
            str(name): np.asarray(factors[name]) for name in getattr(factors, "columns", factors)
        }
    elif name := getattr(factors, "name", None):
        columns = {str(name): np.asarray(factors)}
    else:
        matrix = np.asarray(factors)
        columns = {f"factor{i}": c for i, c in enumerate(matrix.reshape(len(matrix), -1).T)}
    if unknown := kinds.keys() - columns.keys():
        raise InputError(
            f"factor_kinds names {unknown.pop()!r}, but the factors are {list(columns)}"
        )
    table = pa.record_batch({name: pa.array(c, from_pandas=True) for name, c in columns.items()})
    source = Source("factors", lambda: iter([(table, None)]))
    typed = (f"{name}:{kinds[name]}" if name in kinds else name for name in columns)
    try:
        return tuple(read_factor(source, factor) for factor in typed)
    except InputError as error:
        raise InputError(f"{error} (kinds go in factor_kinds={{name: kind}})") from None
