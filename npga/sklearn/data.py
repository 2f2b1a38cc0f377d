"""What `fit` is given, as the trainer's data set."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from npga.errors import InputError
from npga.inputs.arrays import infer_spec
from npga.inputs.batches import to_batches
from npga.inputs.dataset import INSPECTED_IMAGES, Dataset, Observed, observe
from npga.inputs.images import inspect, typical_spec
from npga.inputs.roles import parse_factor
from npga.inputs.sources import Source
from npga.inputs.spec import Array, InputSpec, RowSpec

_IMAGE_TYPES = (str, os.PathLike, bytes, Image.Image)


def holds_images(x: Any) -> bool:
    """Anything else is a matrix, for scikit-learn's own validation."""
    if hasattr(x, "columns") or hasattr(x, "nnz"):
        return False
    if getattr(x, "ndim", 0) > 2:
        return True
    first = next(iter(x), None) if isinstance(x, Sequence) or getattr(x, "ndim", 0) == 1 else None
    return isinstance(first, _IMAGE_TYPES) or (isinstance(first, np.ndarray) and first.ndim > 1)


def make_dataset(
    x: Any,
    names: Sequence[str] | None,
    label: Observed,
    factors: Any,
    kinds: Mapping[str, str],
    groups: Any,
) -> Dataset:
    spec = RowSpec(columns=tuple(names)) if names is not None else _spec_of(x)
    observed = () if factors is None else _observe_factors(factors, kinds)
    if any(factor.target.name == label.target.name for factor in observed):
        raise InputError(f"a factor cannot be called {label.target.name!r}, as the label is")
    roles = dict.fromkeys(spec.columns if isinstance(spec, RowSpec) else (), "feature")
    roles |= {label.target.name: "label"} | {
        f.target.name: f"{f.target.kind} factor" for f in observed
    }
    lengths = {len(x), len(label.values), *(len(f.values) for f in observed)}
    if len(lengths | {len(x if groups is None else groups)}) > 1:
        raise InputError("X, y, factors and groups must have one length")
    return Dataset(
        spec,
        cache(lambda spec: np.concatenate(list(to_batches(x, spec, 1024)))),
        label,
        observed,
        None if groups is None else np.unique(groups, return_inverse=True)[1],
        roles,
    )


def _spec_of(x: Any) -> InputSpec:
    first = next(iter(x))
    if not isinstance(first, _IMAGE_TYPES):
        return infer_spec(np.shape(first))
    some = list(x)[:: max(1, len(x) // INSPECTED_IMAGES)]
    opened = (i if isinstance(i, bytes | Image.Image) else Path(i).read_bytes() for i in some)
    return typical_spec([inspect(image) for image in opened], ("image",))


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
        return tuple(observe(source, parse_factor(source, factor)) for factor in typed)
    except InputError as error:
        raise InputError(f"{error} (kinds go in factor_kinds={{name: kind}})") from None
