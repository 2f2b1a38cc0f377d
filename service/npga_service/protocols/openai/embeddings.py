"""The two ends of /v1/embeddings."""

from functools import partial
from itertools import count, repeat
from typing import Any, Literal

import orjson
import pybase64
from pydantic import BaseModel, Field

from npga.errors import InputError
from npga.inputs.spec import Array
from npga.runtime.model import Model
from npga.store.manifest import NOVELTY
from npga.store.versions import parse_reference
from npga_service.engine.samples import Samples, count_files
from npga_service.protocols.http.calls import Answer, Call
from npga_service.protocols.http.documents import (
    NUMBER_BYTES,
    from_base64,
    parse_json,
    validated,
    with_commas,
)
from npga_service.protocols.http.exchange import Exchange
from npga_service.protocols.http.problems import JSON
from npga_service.protocols.thresholds import read_threshold
from npga_service.settings import Settings

_ITEM = b'{"object":"embedding","index":%d,"embedding":%b%b}'
_FAMILIARITY = b',"novelty":%r,"known":%b'
_USAGE = b'],"usage":{"prompt_tokens":0,"total_tokens":0}}'


class EmbeddingRequest(BaseModel, extra="forbid"):
    model: str = Field(description="NAME or NAME:VERSION.")
    input: Any = Field(description='A data URI or {"image": base64}, or a list of them.')
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(None, description="If given, it must be the code's length.")
    user: str | None = None
    part: str | None = Field(None, description="Only this part of the code.")
    novelty: float | None = Field(
        None, description="Add to each item its `novelty`, and whether it is `known`: within this."
    )


def read(body: bytes, limits: Settings) -> Call:
    request = validated(EmbeddingRequest, parse_json(body, limits))
    return Call(*parse_reference(request.model), partial(_parse, request))


def _parse(
    request: EmbeddingRequest, _exchange: Exchange, _body: bytes, model: Model, limits: Settings
) -> tuple[Samples, Answer]:
    if model.spec.kind != "images":
        raise InputError("this model takes rows, not images; send them to /encode")
    items = request.input if isinstance(request.input, list) else [request.input]
    count_files(len(items), model.spec, limits)
    return [_file(item, i) for i, item in enumerate(items)], _answer(request, model)


def _file(item: object, index: int) -> bytes:
    if isinstance(item, dict) and list(item) == ["image"]:
        return from_base64(item["image"], index)
    if isinstance(item, str) and item.startswith("data:"):
        return from_base64(item, index)
    raise InputError(
        'this model embeds images, not text or URLs: send a data URI or {"image": base64}', index
    )


def _answer(request: EmbeddingRequest, model: Model) -> Answer:
    outputs: tuple[str, ...] = (model.code_output(request.part),)
    width = model.width(request.part)
    if request.dimensions not in (None, width):
        raise InputError(f"the code has {width} dimensions, and cannot be cut to another length")
    write, written = _as_base64 if request.encoding_format == "base64" else _as_numbers, 0
    units = slice(None)
    threshold = read_threshold(model, request.novelty)
    if request.novelty is not None:  # It takes the whole code, from which a part is then cut.
        outputs = "codes", NOVELTY
        units = slice(*model.manifest.parts[request.part]) if request.part else units

    def write_slice(results: list[Array]) -> bytes:
        nonlocal written
        start, written = written, written + len(results[0])
        more = _familiarity(results[1], threshold) if results[1:] else repeat(b"")
        items = zip(count(start), map(write, results[0][:, units]), more)
        return b",".join([_ITEM % item for item in items])

    head = f'{{"object":"list","model":"{model.reference}","data":['.encode()
    return Answer(
        outputs,
        NUMBER_BYTES * width,
        write_slice,
        JSON,
        lambda slices, _rows: [head, *with_commas(slices), _USAGE],
    )


def _familiarity(novelty: Array, threshold: float) -> list[bytes]:
    known = map(orjson.dumps, (novelty <= threshold).tolist())
    return [_FAMILIARITY % pair for pair in zip(novelty.tolist(), known, strict=True)]


def _as_base64(code: Array) -> bytes:
    return b'"%b"' % pybase64.b64encode(code.tobytes())


def _as_numbers(code: Array) -> bytes:
    return orjson.dumps(code, option=orjson.OPT_SERIALIZE_NUMPY)
