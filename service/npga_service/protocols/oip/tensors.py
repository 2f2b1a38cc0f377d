"""What HTTP and gRPC share: a tensor to samples, and the graph's outputs to tensors."""

import math
import struct
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np

import npga
from npga.errors import InputError
from npga.inputs.arrays import view_bytes
from npga.inputs.batches import stack_rows
from npga.inputs.names import listing
from npga.inputs.spec import Array, ImageSpec, RowSpec
from npga.inputs.wire import raw_dtype, raw_shape
from npga.runtime.model import Model
from npga.runtime.predictions import predicted_values
from npga.store.manifest import NOVELTY
from npga.store.versions import parse_reference
from npga_service.engine.samples import Ready, Samples, check_count
from npga_service.protocols.http.documents import from_base64
from npga_service.protocols.thresholds import read_threshold
from npga_service.settings import Settings

SERVER = {"name": "npga", "version": npga.__version__, "extensions": ["binary_tensor_data"]}

_SOURCES = {"label": "probabilities", "known": NOVELTY}
_DATATYPES = {"label": "BYTES", "known": "BOOL"}
_MOST_AXES = 8
_TYPES = {
    "BOOL": "?", "UINT8": "u1", "UINT16": "<u2", "UINT32": "<u4", "UINT64": "<u8", "INT8": "i1",
    "INT16": "<i2", "INT32": "<i4", "INT64": "<i8", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8",
}  # fmt: skip


@dataclass(slots=True)
class Tensor:
    """A request's input. Its elements are in `raw` or, if that is empty, listed in `data`."""

    name: str
    shape: list[int]
    datatype: str
    raw: memoryview
    data: Any


def reference(name: str, version: str | None) -> tuple[str, int | None]:
    return parse_reference(f"{name}:{version}" if version else name)


def describe(model: Model, versions: list[int]) -> dict[str, Any]:
    outputs = Outputs(model, ())
    spec, numeric = model.spec, {"uint8": "UINT8", "float32": "FP32", "float64": "FP64"}
    datatype = "BYTES" if spec.kind == "rows" and spec.has_text else numeric[raw_dtype(spec).name]
    return {
        "name": model.name,
        "versions": list(map(str, versions)),
        "platform": "onnx_onnxv1",
        "inputs": [{"name": "x", "datatype": datatype, "shape": [-1, *raw_shape(spec)]}],
        "outputs": [outputs.describe(name, -1) for name in outputs.shapes],
    }


def _output_shapes(model: Model) -> dict[str, tuple[int, ...]]:
    """The graph's outputs, and those that are derived from them. Each is a row's shape."""
    shapes = {output.name: output.shape for output in model.manifest.outputs}
    return shapes | {name: () for name, source in _SOURCES.items() if source in shapes}


def read(tensor: Tensor, model: Model, limits: Settings) -> Samples:
    if tensor.name != "x":
        raise InputError("the model's one input is called 'x'")
    if not 0 < len(tensor.shape) <= _MOST_AXES or min(tensor.shape) < 0:
        raise InputError(f"the shape must be 1 to {_MOST_AXES} lengths, none of them negative")
    check_count(tensor.shape[0], limits)
    if tensor.datatype == "BYTES":
        spec = model.spec
        return _rows(tensor, spec) if spec.kind == "rows" else _files(tensor, spec)
    if tensor.datatype not in _TYPES:
        raise InputError(f"datatype must be BYTES or one of {listing(_TYPES)}")
    dtype = np.dtype(_TYPES[tensor.datatype])
    if len(tensor.raw):
        return view_bytes(tensor.raw, tuple(tensor.shape), dtype)
    try:
        given = np.array(tensor.data, np.float64).reshape(tensor.shape)
    except ValueError, TypeError, OverflowError:
        raise InputError("data must be as many numbers as the shape says") from None
    with np.errstate(all="ignore"):
        array = given.astype(dtype)
    if dtype.kind != "f" and (array != given).any():
        raise InputError(f"data holds values that are not {tensor.datatype}")
    return array


def _files(tensor: Tensor, spec: ImageSpec) -> list[bytes]:
    """Image files, which JSON holds as base64."""
    if tensor.shape[1:] not in ([], [len(spec.views)]):
        raise InputError(f"image files must have the shape [N, {len(spec.views)}]")
    return _elements(tensor, lambda file, i: file if type(file) is bytes else from_base64(file, i))


def _rows(tensor: Tensor, spec: RowSpec) -> Ready:
    """A table's cells, as text."""
    if tensor.shape[1:] != [width := len(spec.columns)]:
        raise InputError(f"this model takes rows, whose cells must have the shape [N, {width}]")
    elements = _elements(tensor, lambda cell, _: cell)
    cells = (e.decode(errors="replace") if isinstance(e, bytes) else e for e in elements)
    return Ready(stack_rows(list(batched(cells, width, strict=True)), spec))


def _elements(tensor: Tensor, from_list: Callable[[Any, int], Any]) -> list[Any]:
    """Of a BYTES tensor. In binary, each follows its uint32 length."""
    count, found, at = math.prod(tensor.shape), [], 0
    if isinstance(tensor.data, list) and not len(tensor.raw):
        items = (item for row in tensor.data for item in (row if isinstance(row, list) else [row]))
        found = [from_list(item, i) for i, item in zip(range(count + 1), items, strict=False)]
    while at + 4 <= len(tensor.raw) and len(found) < count:
        start = at + 4
        at = start + struct.unpack_from("<I", tensor.raw, at)[0]
        found.append(bytes(tensor.raw[start:at]))
    if at != len(tensor.raw) or len(found) != count:
        raise InputError("the BYTES tensor does not hold as many elements as its shape says")
    return found


class Outputs:
    """The tensors that a request asks for: without any named, all of them."""

    def __init__(self, model: Model, asked: Collection[str], novelty: object = None) -> None:
        self._model, shapes = model, _output_shapes(model)
        self._threshold = read_threshold(model, novelty)
        if not shapes.keys() >= set(asked):
            raise InputError(f"the model's outputs are {listing(shapes)}")
        self.shapes = {name: shapes[name] for name in asked or shapes}
        self._sources = {name: _SOURCES.get(name, name) for name in self.shapes}
        self.of_graph = tuple(dict.fromkeys(self._sources.values()))
        self.row_values = sum(map(math.prod, self.shapes.values()))

    def describe(self, name: str, rows: int) -> dict[str, Any]:
        datatype = _DATATYPES.get(name, "FP32")
        return {"name": name, "datatype": datatype, "shape": [rows, *self.shapes[name]]}

    def values(self, name: str, results: list[Array]) -> Array | list[str] | list[float]:
        result = results[self.of_graph.index(self._sources[name])]
        if name == "label" and (label := self._model.manifest.label):
            return predicted_values(label, result)
        return result <= self._threshold if name == "known" else result.ravel()

    def raw(self, name: str, results: list[Array]) -> bytes:
        if isinstance(values := self.values(name, results), np.ndarray):
            return values.tobytes()
        return b"".join(struct.pack("<I", len(t)) + t for t in (str(v).encode() for v in values))
