"""The routes under /v2."""

from functools import partial
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from npga.store.versions import parse_reference
from npga_service.engine.inference import Engine
from npga_service.protocols.http.calls import Call
from npga_service.protocols.http.schemas import FILE, errors, request_body, schema_of
from npga_service.protocols.oip import rest, tensors
from npga_service.protocols.thresholds import Novelty


class ProtocolError(BaseModel):
    error: str


def _router() -> APIRouter:
    responses = errors("application/json", ProtocolError)
    return APIRouter(prefix="/v2", tags=["Open Inference Protocol"], responses=responses)


inference = _router()
_INFER: dict[str, Any] = {
    "name": "/v2/infer",
    "summary": "Infer",
    "response_model": dict[str, Any],
    "responses": {200: {"content": {"application/octet-stream": FILE}}},
    "openapi_extra": request_body({"application/json": schema_of(rest.InferRequest)}),
}


@inference.post("/models/{name}/infer", **_INFER)
def infer(name: str, novelty: Novelty = None) -> Call:
    return Call(*parse_reference(name), partial(rest.parse, novelty))


@inference.post("/models/{name}/versions/{version}/infer", **_INFER)
def infer_with_version(name: str, version: str, novelty: Novelty = None) -> Call:
    return Call(*tensors.reference(name, version), partial(rest.parse, novelty))


def health(engine: Engine) -> APIRouter:
    routes = _router()

    @routes.get("/health/live")
    async def server_live() -> dict[str, bool]:
        engine.check_live()
        return {"live": True}

    @routes.get("/health/ready")
    async def server_ready() -> dict[str, bool]:
        await engine.check_ready()
        return {"live": True, "ready": True}

    return routes


def metadata(engine: Engine) -> APIRouter:
    routes, catalog = _router(), engine.catalog

    @routes.get("")
    async def server_metadata() -> dict[str, Any]:
        return tensors.SERVER

    @routes.get("/models/{name}")
    @routes.get("/models/{name}/versions/{version}")
    async def model_metadata(name: str, version: str | None = None) -> dict[str, Any]:
        model = await catalog.get(*tensors.reference(name, version))
        return tensors.describe(model, catalog.versions(model))

    @routes.get("/models/{name}/ready")
    @routes.get("/models/{name}/versions/{version}/ready")
    async def model_ready(name: str, version: str | None = None) -> dict[str, Any]:
        return {"name": (await catalog.get(*tensors.reference(name, version))).name, "ready": True}

    return routes
