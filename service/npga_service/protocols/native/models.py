"""GET /models and what is below it."""

import asyncio
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from npga.inputs.spec import InputSpec, Target
from npga.inputs.wire import shown
from npga.runtime.model import Model
from npga.store.manifest import Cost, Output
from npga.store.versions import parse_reference
from npga_service.engine.inference import Engine
from npga_service.protocols.examples import sample
from npga_service.protocols.http.schemas import PROBLEMS

_REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class ModelInfo(BaseModel):
    name: str
    version: int | None
    versions: list[int]
    default: bool
    fingerprint: str
    provider: str
    precision: str
    input: dict[str, Any]
    rule: InputSpec
    shape: list[int]
    units: int
    parts: dict[str, tuple[int, int]]
    outputs: list[Output]
    label: Target | None
    more_labels: list[Target]
    factors: list[Target]
    cost: Cost | None
    metrics: dict[str, Any]


class ModelList(BaseModel):
    default: str | None
    models: list[ModelInfo]
    problems: dict[str, str]
    limits: dict[str, int]


def router(engine: Engine) -> APIRouter:
    routes, catalog = APIRouter(tags=["models"], responses=PROBLEMS), engine.catalog

    def describe(model: Model) -> ModelInfo:
        shared = ModelInfo.model_fields.keys() - {"input"}
        return ModelInfo(
            name=model.name,
            version=model.version,
            versions=catalog.versions(model),
            default=model.name == catalog.default,
            provider=model.provider,
            precision=model.precision,
            shape=list(model.spec.shape),
            units=model.width(),
            input=shown(model.spec),
            rule=model.spec,
            **{name: value for name, value in model.manifest if name in shared},
        )

    @routes.get("/models")
    async def list_models() -> ModelList:
        """Each model's current version, and why any is not being served."""
        return ModelList(
            default=catalog.default,
            models=[describe(loaded.model) for _, loaded in sorted(catalog.current.items())],
            problems={name: error.detail for name, error in catalog.problems.items()},
            limits={name: value for name, value in engine.settings if name.startswith("max_")},
        )

    @routes.get("/models/{model}")
    async def show_model(model: str) -> ModelInfo:
        """NAME, or NAME:VERSION."""
        return describe(await catalog.get(*parse_reference(model)))

    @routes.get("/models/{model}/sample")
    async def show_sample(model: str) -> dict[str, list[Any]]:
        """A made-up sample that the model takes, as the JSON body of /encode."""
        return sample((await catalog.get(*parse_reference(model))).spec)

    @routes.get("/models/{model}/report", response_class=HTMLResponse)
    async def show_report(model: str) -> Response:
        """The report of the model's training, without any sample or file name."""
        page = await asyncio.to_thread((await catalog.get(*parse_reference(model))).summary)
        return HTMLResponse(page, headers={"content-security-policy": _REPORT_POLICY})

    return routes
