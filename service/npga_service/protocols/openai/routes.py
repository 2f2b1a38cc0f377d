"""The routes under /v1."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from npga.store.versions import parse_reference
from npga_service.engine.inference import Engine
from npga_service.protocols.http.calls import CallInBody
from npga_service.protocols.http.schemas import errors, request_body, schema_of
from npga_service.protocols.openai import embeddings


class Listed(BaseModel):
    id: str
    object: str = "model"
    created: int = 0
    owned_by: str = "npga"


class Listing(BaseModel):
    object: str = "list"
    data: list[Listed]


class OpenAIError(BaseModel):
    error: dict[str, str | None]


def _router() -> APIRouter:
    responses = errors("application/json", OpenAIError)
    return APIRouter(prefix="/v1", tags=["OpenAI"], responses=responses)


inference = _router()


@inference.post(
    "/embeddings",
    name="/v1/embeddings",
    summary="Codes for images",
    response_model=dict[str, Any],
    openapi_extra=request_body({"application/json": schema_of(embeddings.EmbeddingRequest)}),
)
def embed() -> CallInBody:
    return CallInBody(embeddings.read)


def models(engine: Engine) -> APIRouter:
    routes, catalog = _router(), engine.catalog

    @routes.get("/models")
    async def list_embedding_models() -> Listing:
        """The models that take images."""
        current = sorted(catalog.current.items())
        return Listing(data=[Listed(id=n) for n, m in current if m.model.spec.kind == "images"])

    @routes.get("/models/{model}")
    async def show_embedding_model(model: str) -> Listed:
        await catalog.get(*parse_reference(model))
        return Listed(id=model)

    return routes
