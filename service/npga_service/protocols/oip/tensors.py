"""The two ends of /infer: a tensor to samples, and the graph's outputs to tensors."""

import math
import struct
from collections.abc import Callable
from itertools import batched
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from npga.errors import InputError
from npga.inputs.arrays import view_bytes
from npga.inputs.batches import stack_rows
from npga.inputs.names import listing
from npga.inputs.spec import Array, ImageSpec, RowSpec
from npga.inputs.wire import raw_dtype, raw_shape
from npga.runtime.model import Model
from npga.runtime.predictions import predicted_values
from npga_service.engine.samples import Ready, Samples, check_count
from npga_service.protocols.http.calls import Answer
from npga_service.protocols.http.documents import (
    NUMBER_BYTES,
    from_base64,
    json_items,
    parse_json,
    with_commas,
)
from npga_service.protocols.http.exchange import Exchange
from npga_service.protocols.http.problems import JSON
from npga_service.settings import Settings

_HEADER_LENGTH = b"inference-header-content-length"
_TYPES = {
    "BOOL": "?", "UINT8": "u1", "UINT16": "<u2", "UINT32": "<u4", "UINT64": "<u8", "INT8": "i1",
    "INT16": "<i2", "INT32": "<i4", "INT64": "<i8", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8",
}  # fmt: skip


class Parameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    classification: None = None


class InputTensor(BaseModel):
    name: str
    shape: list[NonNegativeInt] = Field(min_length=1, max_length=8)
    datatype: str
    parameters: Parameters = Parameters()
    data: Any = None


class WantedOutput(BaseModel):
    name: str
    parameters: Parameters = Parameters()


class InferRequest(BaseModel):
    id: str | None = None
    parameters: Parameters = Parameters()
    inputs: list[InputTensor] = Field(min_length=1, max_length=1)
    outputs: list[WantedOutput] = Field([], max_length=256)


def describe(model: Model) -> dict[str, list[dict[str, Any]]]:
    spec, numeric = model.spec, {"uint8": "UINT8", "float32": "FP32", "float64": "FP64"}
    datatype = "BYTES" if spec.kind == "rows" and spec.has_text else numeric[raw_dtype(spec).name]
    return {
        "inputs": [{"name": "x", "datatype": datatype, "shape": [-1, *raw_shape(spec)]}],
        "outputs": [_describe(name, shape, -1) for name, shape in _output_shapes(model).items()],
    }


def _output_shapes(model: Model) -> dict[str, tuple[int, ...]]:
    """The graph's outputs, and the predicted class as text. Each is a row's shape."""
    return {output.name: output.shape for output in model.manifest.outputs} | {"label": ()}


def _describe(name: str, shape: tuple[int, ...], rows: int) -> dict[str, Any]:
    return {
        "name": name,
        "datatype": "BYTES" if name == "label" else "FP32",
        "shape": [rows, *shape],
    }


def parse(
    exchange: Exchange, body: bytes, model: Model, limits: Settings
) -> tuple[Samples, Answer]:
    length = exchange.headers.get(_HEADER_LENGTH, b"%d" % len(body))
    if not (length.isdigit() and len(length) < 16 and int(length) <= len(body)):
        raise InputError("Inference-Header-Content-Length must be a length within the body")
    try:
        request = InferRequest.model_validate(parse_json(body[: int(length)], limits))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{'.'.join(map(str, first['loc'])) or 'request'}: {first['msg']}"
        ) from None
    answer = _answer(exchange, request, model)
    return _samples(request.inputs[0], memoryview(body)[int(length) :], model, limits), answer


def _samples(tensor: InputTensor, binary: memoryview, model: Model, limits: Settings) -> Samples:
    if tensor.name != "x":
        raise InputError("the model's one input is called 'x'")
    if (tensor.parameters.binary_data_size or 0) != len(binary):
        raise InputError(f"binary_data_size must be the {len(binary)} bytes that follow the JSON")
    check_count(tensor.shape[0], limits)
    if tensor.datatype == "BYTES":
        spec = model.spec
        return _rows(tensor, binary, spec) if spec.kind == "rows" else _files(tensor, binary, spec)
    if tensor.datatype not in _TYPES:
        raise InputError(f"datatype must be BYTES or one of {listing(_TYPES)}")
    dtype = np.dtype(_TYPES[tensor.datatype])
    if len(binary):
        return view_bytes(binary, tuple(tensor.shape), dtype)
    try:
        given = np.array(tensor.data, np.float64).reshape(tensor.shape)
    except ValueError, TypeError, OverflowError:
        raise InputError("data must be as many numbers as the shape says") from None
    with np.errstate(all="ignore"):
        array = given.astype(dtype)
    if dtype.kind != "f" and (array != given).any():
        raise InputError(f"data holds values that are not {tensor.datatype}")
    return array


def _files(tensor: InputTensor, binary: memoryview, spec: ImageSpec) -> list[bytes]:
    """Image files, which JSON holds as base64."""
    if tensor.shape[1:] not in ([], [len(spec.views)]):
        raise InputError(f"image files must have the shape [N, {len(spec.views)}]")
    return _elements(tensor, binary, from_base64)


def _rows(tensor: InputTensor, binary: memoryview, spec: RowSpec) -> Ready:
    """A table's cells, as text."""
    if tensor.shape[1:] != [width := len(spec.columns)]:
        raise InputError(f"this model takes rows, whose cells must have the shape [N, {width}]")
    elements = _elements(tensor, binary, lambda cell, _: cell)
    cells = (e.decode(errors="replace") if isinstance(e, bytes) else e for e in elements)
    return Ready(stack_rows(list(batched(cells, width, strict=True)), spec))


def _elements(
    tensor: InputTensor, binary: memoryview, from_json: Callable[[Any, int], Any]
) -> list[Any]:
    """Of a BYTES tensor. In binary, each follows its uint32 length."""
    count, found, at = math.prod(tensor.shape), [], 0
    if isinstance(tensor.data, list) and not len(binary):
        items = (item for row in tensor.data for item in (row if isinstance(row, list) else [row]))
        found = [from_json(item, i) for i, item in zip(range(count + 1), items, strict=False)]
    while at + 4 <= len(binary) and len(found) < count:
        start = at + 4
        at = start + struct.unpack_from("<I", binary, at)[0]
        found.append(bytes(binary[start:at]))
    if at != len(binary) or len(found) != count:
        raise InputError("the BYTES tensor does not hold as many elements as its shape says")
    return found


def _answer(exchange: Exchange, request: InferRequest, model: Model) -> Answer:
    shapes, default = _output_shapes(model), request.parameters.binary_data_output
    asked = {output.name: output.parameters.binary_data for output in request.outputs}
    if not asked.keys() <= shapes.keys():
        raise InputError(f"the model's outputs are {listing(shapes)}")
    binary = {name: default if asked.get(name) is None else asked[name] for name in asked or shapes}
    sources = {name: "probabilities" if name == "label" else name for name in binary}
    outputs = tuple(dict.fromkeys(sources.values()))

    def write(name: str, result: Array) -> bytes:
        if name != "label":
            return result.tobytes() if binary[name] else json_items(result.ravel())
        labels = predicted_values(model.manifest.label, result)
        if not binary[name]:
            return json_items(labels)
        return b"".join(struct.pack("<I", len(t)) + t for t in (str(x).encode() for x in labels))

    def assemble(slices: list[dict[str, bytes]], rows: int) -> list[bytes]:
        described, tail = [], []
        for name in binary:
            pieces, tensor = (
                [written[name] for written in slices],
                _describe(name, shapes[name], rows),
            )
            if binary[name]:
                tensor["parameters"] = {"binary_data_size": sum(map(len, pieces))}
                tail += pieces
            else:
                tensor["data"] = orjson.Fragment(b"".join([b"[", *with_commas(pieces), b"]"]))
            described.append(tensor)
        head = {"model_name": model.name, "model_version": str(model.version), "outputs": described}
        document = orjson.dumps(head if request.id is None else head | {"id": request.id})
        if tail:
            exchange.tags.append((_HEADER_LENGTH, b"%d" % len(document)))
        return [document, *tail]

    return Answer(
        outputs,
        sum(math.prod(shapes[name]) * (4 if binary[name] else NUMBER_BYTES) for name in binary),
        lambda results: {
            name: write(name, results[outputs.index(sources[name])]) for name in binary
        },
        b"application/octet-stream" if any(binary.values()) else JSON,
        assemble,
    )
