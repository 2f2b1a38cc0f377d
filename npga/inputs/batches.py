"""What Python callers have in hand (paths, bytes, PIL images, arrays, frames), as batches."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from npga.errors import InputError
from npga.inputs.arrays import conform, conform_image, row_values
from npga.inputs.images import decode, from_pil
from npga.inputs.limits import MAX_PIXELS
from npga.inputs.names import find_columns
from npga.inputs.rows import to_input, values_of_rows
from npga.inputs.spec import Array, ImageSpec, InputSpec, RowSpec
from npga.machine import map_in_order

_ONE_IMAGE = (str, os.PathLike, bytes, bytearray, Image.Image)
_IMAGES_PER_TASK = 32


def to_batches(inputs: Any, spec: InputSpec, rows: int) -> Iterator[Array]:
    """Arrays of at most `rows` samples that the graph takes as they are, in the inputs' order."""
    if isinstance(spec, RowSpec):
        batch = to_input(to_values(inputs, spec), spec)
    elif isinstance(samples := _as_samples(inputs, spec), np.ndarray):
        batch = conform(samples, spec)
    else:
        yield from _image_batches(samples, spec, rows)
        return
    yield from (batch[at : at + rows] for at in range(0, len(batch), rows))


def to_values(inputs: Any, spec: RowSpec) -> Array:
    """Rows as one number for each column, before the rest of the rule."""
    if isinstance(rows := _as_samples(inputs, spec), np.ndarray):
        return row_values(rows, spec)
    return values_of_rows([r if type(r) in (list, dict) else _by_name(r, spec) for r in rows], spec)


def _as_samples(inputs: Any, spec: InputSpec) -> Array | Iterable[Any]:
    """An array of numbers, or else the samples one by one."""
    if hasattr(inputs, "columns"):
        names = [str(name) for name in inputs.columns]
        wanted = _wanted(spec)
        # A frame's own names are binding, unless the model was fitted without any.
        if len(names) != len(wanted) or (len(names) > 1 and _has_names(spec, names)):
            labels = dict(zip(names, inputs.columns, strict=True))
            inputs = inputs[[labels[name] for name in find_columns(wanted, names)]]
    if isinstance(inputs, _ONE_IMAGE):
        return [inputs]
    if hasattr(inputs, "__array__"):
        array = np.asarray(inputs)
        if array.dtype.names:
            return [dict(zip(array.dtype.names, row, strict=True)) for row in array]
        if array.dtype.kind == "M":
            array = array.astype(str)
        return list(array) if array.dtype.kind in "OUS" and array.ndim else array
    if not isinstance(inputs, Iterable) or isinstance(inputs, Mapping):
        raise InputError(f"give a list, an array or a data frame, not a {type(inputs).__name__}")
    return inputs


def stack_images(
    images: Sequence[Any], spec: ImageSpec, start: int = 0, max_pixels: int = MAX_PIXELS
) -> Array:
    """Consecutive images, one for each view, as samples. `start` is the first one's index."""
    check_whole_samples(start + len(images), spec)
    batch = np.empty((len(images), spec.height, spec.width, spec.channels), np.uint8)
    for i, image in enumerate(images):
        try:
            batch[i] = _pixels(image, spec, max_pixels)
        except InputError as error:
            raise type(error)(error.detail, start + i) from None
    return batch if len(spec.views) == 1 else batch.reshape(-1, *spec.shape)


def check_whole_samples(images: int, spec: ImageSpec) -> None:
    if images % len(spec.views):
        raise InputError(
            f"a sample is {len(spec.views)} consecutive images ({', '.join(spec.views)}), "
            f"but {images} came"
        )


def stack_rows(rows: Sequence[Any], spec: RowSpec) -> Array:
    """Lists of cells in the model's column order, or mappings from column to cell."""
    return to_input(values_of_rows(rows, spec), spec)


def _wanted(spec: InputSpec) -> tuple[str, ...]:
    return spec.columns if isinstance(spec, RowSpec) else spec.views


def _has_names(spec: InputSpec, names: Iterable[str]) -> bool:
    if isinstance(spec, RowSpec) and spec.columns == RowSpec.unnamed(len(spec.columns)).columns:
        return set(names) == set(spec.columns)
    return True


def _by_name(sample: Any, spec: InputSpec) -> Any:
    """A pandas Series or a named tuple as a mapping, unless its names can only be positions."""
    if hasattr(sample, "_asdict"):
        named = sample._asdict()
    elif hasattr(sample, "to_dict"):
        named = sample.to_dict()
    else:
        return sample
    names = [str(name) for name in named]
    numbered = list(named) == list(range(len(named))) and set(names) != set(_wanted(spec))
    if numbered or not _has_names(spec, names):
        return list(sample)
    return dict(zip(names, named.values(), strict=True))


def _image_batches(samples: Iterable[Any], spec: ImageSpec, rows: int) -> Iterator[Array]:
    views = len(spec.views)
    images = chain.from_iterable(_views_of(sample, spec, i) for i, sample in enumerate(samples))
    size = min(rows, _IMAGES_PER_TASK) * views
    tasks = enumerate(batched(images, size, strict=False))
    decoded = map_in_order(lambda task: stack_images(task[1], spec, task[0] * size), tasks)
    for pieces in batched(decoded, max(1, rows // _IMAGES_PER_TASK), strict=False):
        yield np.concatenate(pieces)


def _views_of(sample: Any, spec: ImageSpec, index: int) -> Iterable[Any]:
    """A sample's views may come together, or one after another in a flat list."""
    views = len(spec.views)
    if isinstance(sample := _by_name(sample, spec), Mapping):
        names = {str(name): name for name in sample}
        found = names if len(names) == views == 1 else find_columns(spec.views, list(names))
        return [sample[names[name]] for name in found]
    together = isinstance(sample, list | tuple) or (
        isinstance(sample, np.ndarray)
        and (sample.dtype.kind in "OUS" or (views > 1 and sample.ndim > 2 and len(sample) == views))
    )
    if together and len(sample) != views:
        raise InputError(f"a sample must hold {views} image(s): {', '.join(spec.views)}", index)
    return sample if together else [sample]


def _pixels(image: Any, spec: ImageSpec, max_pixels: int) -> Array:
    if isinstance(image, (bytes, bytearray)):
        return decode(bytes(image), spec, max_pixels)
    if isinstance(image, str | os.PathLike):
        try:
            return decode(Path(image).read_bytes(), spec, max_pixels)
        except OSError as error:
            raise InputError(f"{image}: {error.strerror}") from None
        except InputError as error:
            raise type(error)(f"{image}: {error.detail}") from None
    if isinstance(image, Image.Image):
        return from_pil(image, spec)
    return conform_image(np.asarray(image), spec)
