"""The two ends of /infer over HTTP: JSON, with any binary tensors after it."""

from typing import Any

import orjson
from pydantic import BaseModel, Field, NonNegativeInt

from npga.errors import InputError
from npga.inputs.spec import Array
from npga.runtime.model import Model
from npga_service.engine.samples import Samples
from npga_service.protocols.http.calls import Answer
from npga_service.protocols.http.documents import (
    NUMBER_BYTES,
    json_items,
    parse_json,
    validated,
    with_commas,
)
from npga_service.protocols.http.exchange import Exchange
from npga_service.protocols.http.problems import JSON
from npga_service.protocols.oip import tensors
from npga_service.settings import Settings

_HEADER_LENGTH = b"inference-header-content-length"


class Parameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    classification: None = None


class RequestParameters(Parameters):
    novelty: Any = Field(default=None, description="A sample is `known` up to this novelty.")


class InputTensor(BaseModel):
    name: str
    shape: list[int]
    datatype: str
    parameters: Parameters = Parameters()
    data: Any = None


class WantedOutput(BaseModel):
    name: str
    parameters: Parameters = Parameters()


class InferRequest(BaseModel):
    id: str | None = None
    parameters: RequestParameters = RequestParameters()
    inputs: list[InputTensor] = Field(min_length=1, max_length=1)
    outputs: list[WantedOutput] = Field([], max_length=256)


def parse(
    novelty: str | None, exchange: Exchange, body: bytes, model: Model, limits: Settings
) -> tuple[Samples, Answer]:
    length = exchange.headers.get(_HEADER_LENGTH, b"%d" % len(body))
    if not (length.isdigit() and len(length) < 16 and int(length) <= len(body)):
        raise InputError("Inference-Header-Content-Length must be a length within the body")
    request = validated(InferRequest, parse_json(body[: int(length)], limits))
    if novelty is not None and request.parameters.novelty is not None:
        raise InputError("give novelty in the query or in the parameters, not in both")
    answer = _answer(
        exchange, request, model, request.parameters.novelty if novelty is None else novelty
    )
    given, raw = request.inputs[0], memoryview(body)[int(length) :]
    if (given.parameters.binary_data_size or 0) != len(raw):
        raise InputError(f"binary_data_size must be the {len(raw)} bytes that follow the JSON")
    tensor = tensors.Tensor(given.name, given.shape, given.datatype, raw, given.data)
    return tensors.read(tensor, model, limits), answer


def _answer(exchange: Exchange, request: InferRequest, model: Model, novelty: object) -> Answer:
    asked = {output.name: output.parameters.binary_data for output in request.outputs}
    outputs, default = tensors.Outputs(model, asked, novelty), request.parameters.binary_data_output
    binary = {name: default if asked.get(name) is None else asked[name] for name in outputs.shapes}

    def write_slice(results: list[Array]) -> dict[str, bytes]:
        return {
            name: outputs.raw(name, results) if raw else json_items(outputs.values(name, results))
            for name, raw in binary.items()
        }

    def assemble(slices: list[dict[str, bytes]], rows: int) -> list[bytes]:
        described, tail = [], []
        for name, raw in binary.items():
            pieces, tensor = [written[name] for written in slices], outputs.describe(name, rows)
            if raw:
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

    row_bytes = outputs.row_values * (4 if all(binary.values()) else NUMBER_BYTES)
    media_type = b"application/octet-stream" if any(binary.values()) else JSON
    return Answer(outputs.of_graph, row_bytes, write_slice, media_type, assemble)
