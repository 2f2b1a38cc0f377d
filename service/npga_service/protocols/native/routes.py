"""POST /encode and POST /classify."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from npga.runtime.model import Model
from npga.runtime.predictions import Prediction
from npga.store.versions import parse_reference
from npga_service.engine.samples import Samples
from npga_service.protocols.http.calls import Answer, Call
from npga_service.protocols.http.exchange import Exchange
from npga_service.protocols.http.schemas import FILE, PROBLEMS, request_body
from npga_service.protocols.native.answers import classify_answer, encode_answer, prefers_npy
from npga_service.protocols.native.bodies import FORMS, NPY, read_samples
from npga_service.protocols.thresholds import Novelty
from npga_service.settings import Settings

Reference = Annotated[
    str | None, Query(description="NAME or NAME:VERSION. Without it, the store's default.")
]
Fingerprint = Annotated[
    str | None, Query(description="Answer 409 unless the model has this fingerprint.")
]
Part = Annotated[
    str | None,
    Query(description="Only this part of the code: a label's or a factor's column, or `content`."),
]


class Codes(BaseModel):
    model: str
    version: int
    codes: list[list[float]]


class Predictions(BaseModel):
    model: str
    version: int
    predictions: list[Prediction]


inference = APIRouter(
    tags=["inference"],
    responses={
        200: {"description": "In the items' order.", "content": {"application/x-npy": FILE}},
        **PROBLEMS,
    },
)
_post = partial(inference.post, openapi_extra=request_body(FORMS))


@_post("/encode", name="/encode", summary="Codes for a batch", response_model=Codes)
def encode(model: Reference = None, fingerprint: Fingerprint = None, part: Part = None) -> Call:
    return _call(model, fingerprint, partial(encode_answer, part))


@_post("/classify", name="/classify", summary="Predictions for a batch", response_model=Predictions)
def classify(
    model: Reference = None, fingerprint: Fingerprint = None, novelty: Novelty = None
) -> Call:
    return _call(model, fingerprint, partial(classify_answer, novelty))


def _is_bare(exchange: Exchange) -> bool:
    return exchange.headers.get(b"content-type", b"").startswith(
        (b"image/", NPY, b"application/octet-stream")
    )


def _call(
    reference: str | None, fingerprint: str | None, answer_for: Callable[[Model, bool], Answer]
) -> Call:
    def parse(
        exchange: Exchange, body: bytes, model: Model, limits: Settings
    ) -> tuple[Samples, Answer]:
        answer = answer_for(model, prefers_npy(exchange.headers.get(b"accept", b"")))
        content_type = exchange.headers.get(b"content-type", b"")
        return read_samples(content_type, body, model.spec, limits), answer

    name, version = (None, None) if reference is None else parse_reference(reference)
    return Call(name, version, parse, fingerprint, _is_bare)
