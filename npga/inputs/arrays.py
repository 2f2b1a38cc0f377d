"""Arrays as people have them, to a model's input: converted if unambiguous, else refused."""

import io
import math
from functools import lru_cache
from typing import IO, Any

import numpy as np

from npga.errors import InputError
from npga.inputs.images import conform_levels
from npga.inputs.pixels import takes_eight_bits, to_levels
from npga.inputs.rows import to_input, values_of_array
from npga.inputs.spec import Array, ImageSpec, InputSpec, RowSpec
from npga.inputs.wire import raw_shape


def conform(batch: Array, spec: InputSpec) -> Array:
    """A batch as the graph takes it: (N, *spec.shape) of spec.dtype."""
    if isinstance(spec, RowSpec):
        return to_input(row_values(batch, spec), spec)
    _check_real(batch)
    if (
        batch.dtype == np.uint8
        and batch.shape[1:] == spec.shape
        and takes_eight_bits(spec.decoding)
    ):
        return batch
    batch = _levels(_channels_last(batch, spec), spec)
    if batch.shape[1:] == spec.shape:
        return batch
    images = [conform_levels(image, spec) for image in batch.reshape(-1, *batch.shape[-3:])]
    return np.array(images, np.uint8).reshape(len(batch), *spec.shape)


def row_values(batch: Array, spec: RowSpec) -> Array:
    _check_real(batch)
    if batch.shape[1:] != raw_shape(spec):
        raise _wrong_shape(batch, spec)
    return values_of_array(batch, spec)


def conform_image(image: Array, spec: ImageSpec) -> Array:
    """One (H, W), (H, W, C) or (C, H, W) image of any size, as (H, W, C) uint8."""
    channels = _channels(spec)
    if image.ndim == 2:
        image = image[..., None]
    elif image.ndim == 3 and image.shape[0] in channels and image.shape[2] not in channels:
        image = np.moveaxis(image, 0, 2)
    is_image = image.ndim == 3 and image.size and image.shape[2] in channels
    if not is_image or image.dtype.kind not in "biuf":
        raise InputError(f"a {image.dtype.name} array of shape {image.shape} is not an image")
    return conform_levels(_levels(image[None], spec)[0], spec)


def read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, Fortran order and type of the .npy array that starts here."""
    try:
        major, _ = np.lib.format.read_magic(stream)
        npy = np.lib.format
        read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, fortran, dtype = read(stream)
    except Exception as error:  # The header is a Python literal, and can fail as one.
        raise InputError("not a .npy array: its header cannot be read") from error
    if dtype.kind not in "biuf" or not shape or min(shape) < 0:
        raise InputError(f"the array must be a batch of real numbers, not {dtype.name} {shape}")
    return shape, fortran, dtype


def read_npy(data: bytes) -> Array:
    """A view of the array in .npy bytes. Unlike np.load, it allocates nothing on trust."""
    end = 10 + int.from_bytes(data[8:10], "little")
    usual = data[6:7] == b"\x01" and end <= 256
    shape, fortran, dtype, start = _usual_header(data[:end]) if usual else _header(data)
    return view_bytes(memoryview(data)[start:], shape, dtype, fortran)


def _header(data: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    return *read_npy_header(stream := io.BytesIO(data)), stream.tell()


_usual_header = lru_cache(256)(_header)
"""Callers send the same few, and reading one takes longer than a small model does."""


def view_bytes(
    data: memoryview, shape: tuple[int, ...], dtype: np.dtype[Any], fortran: bool = False
) -> Array:
    """Raw values as an array, if there are just as many as the shape says."""
    if (needed := math.prod(shape) * dtype.itemsize) != len(data):
        raise InputError(f"an array of shape {shape} takes {needed} bytes, but {len(data)} came")
    try:
        return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
    except ValueError:
        raise InputError("the array has too many axes, or too long a one") from None


@lru_cache(256)
def npy_header(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    """What precedes the row-major values in a .npy file. Its length is the same for any N."""
    stream = io.BytesIO()
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue()


def _check_real(batch: Array) -> None:
    if batch.dtype.kind not in "biuf":
        raise InputError(f"the array must hold real numbers, not {batch.dtype.name}")


def _channels_last(batch: Array, spec: ImageSpec) -> Array:
    """Find the axes that have the model's size, or its training images' size."""
    sizes = ((spec.height, spec.width), spec.source_size)
    views = spec.shape[:-3]
    if batch.shape[1 : 1 + len(views)] == views:
        image = batch.shape[1 + len(views) :]
        if image in sizes:
            return batch[..., None]
        if len(image) == 3 and image[:2] in sizes and image[2] in _channels(spec):
            return batch
        if len(image) == 3 and image[1:] in sizes and image[0] in _channels(spec):
            return np.moveaxis(batch, -3, -1)
    raise _wrong_shape(batch, spec)


def _channels(spec: ImageSpec) -> tuple[int, ...]:
    return (spec.channels,) if spec.decoding.reads_bands else (1, 3, 4)


def _levels(batch: Array, spec: ImageSpec) -> Array:
    if spec.decoding.levels and not spec.decoding.reads_bands and batch.shape[-1] == 4:
        raise InputError("the array has a fourth channel, but the model was trained without one")
    return to_levels(batch, spec.decoding)


def _wrong_shape(batch: Array, spec: InputSpec) -> InputError:
    wanted = ", ".join(map(str, ("N", *raw_shape(spec))))
    advice = "; images of other sizes go as files" if isinstance(spec, ImageSpec) else ""
    return InputError(f"the array has shape {batch.shape}, but the model takes ({wanted}){advice}")
