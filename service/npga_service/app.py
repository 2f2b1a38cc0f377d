"""The FastAPI app: every route but inference, which `gateway.py` takes first."""

import asyncio
import logging
import sys
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel
from starlette.exceptions import HTTPException

import npga
from npga.errors import NpgaError
from npga.inputs.spec import InputSpec, Target
from npga.inputs.wire import shown
from npga.machine import keep_freed_memory
from npga.store.versions import parse_reference
from npga_service import metrics, oip
from npga_service.catalog import Catalog, Served
from npga_service.gateway import Gateway, problem
from npga_service.openapi import ERRORS, document_inference
from npga_service.settings import Settings
from npga_service.worker import Worker

_PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; style-src 'self' 'unsafe-inline'"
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
    label: Target
    factors: list[Target]
    metrics: dict[str, Any]


class ModelList(BaseModel):
    default: str | None
    models: list[ModelInfo]
    problems: dict[str, str]
    limits: dict[str, int]


def create_app(settings: Settings) -> Gateway:
    keep_freed_memory(64)
    sys.setswitchinterval(0.001)  # How long a decoding thread can keep the event loop waiting.
    logging.captureWarnings(True)  # Pillow warns of odd files, and not in JSON.
    worker = Worker(settings)
    api = FastAPIOffline(
        title="npga",
        summary="Codes and predictions from nonparametrically guided autoencoders.",
        version=npga.__version__,
        lifespan=worker.lifespan,
        redoc_url=None,
        responses=ERRORS,
        exception_handlers={NpgaError: _as_problem, HTTPException: _as_problem},
    )
    for router in (_operations(worker), _models(worker.catalog), _protocol(worker), _page()):
        api.include_router(router)
    document_inference(api, secured=settings.api_key is not None)
    return Gateway(worker, api)


async def _as_problem(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
        if request.url.path in ("/encode", "/classify") or oip.INFER_PATH.fullmatch(
            request.url.path
        ):
            status, detail, headers = 405, "this path takes POST", {"allow": "POST"}
    else:
        assert isinstance(error, NpgaError)
        status, detail, headers = error.status, error.detail, None
    media_type, body = problem(request.url.path, status, type(error).__name__, detail)
    return Response(body, status, headers, media_type.decode())


def _operations(worker: Worker) -> APIRouter:
    router = APIRouter(tags=["operation"])

    @router.get("/healthz")
    @router.get("/v2/health/live")
    async def live() -> dict[str, str]:
        """Whether this worker can do its work."""
        worker.check_health()
        return {"status": "ok"}

    @router.get("/readyz")
    @router.get("/v2/health/ready")
    async def ready() -> dict[str, str]:
        """Whether the default model is loaded and the service is not shutting down."""
        await worker.check_ready()
        return {"status": "ready"}

    @router.get("/metrics", response_class=Response)
    async def scrape() -> Response:
        """Prometheus metrics, summed over the workers."""
        worker.report()
        return Response(
            await asyncio.to_thread(metrics.scrape), media_type=CONTENT_TYPE_PLAIN_0_0_4
        )

    return router


def _models(catalog: Catalog) -> APIRouter:
    router = APIRouter(tags=["models"])

    def describe(served: Served) -> ModelInfo:
        model, shared = served.model, ModelInfo.model_fields.keys() - {"input"}
        return ModelInfo(
            name=model.name,
            version=model.version,
            versions=catalog.store.versions(model.name),
            default=model.name == catalog.default,
            provider=model.provider,
            precision=model.precision,
            shape=list(model.spec.shape),
            units=model.width(),
            input=shown(model.spec),
            rule=model.spec,
            **{name: value for name, value in model.manifest if name in shared},
        )

    @router.get("/models")
    def list_models() -> ModelList:
        """Each model's current version, and why any is not being served."""
        return ModelList(
            default=catalog.default,
            models=[describe(served) for served in catalog.current.values()],
            problems={name: error.detail for name, error in catalog.problems.items()},
            limits={name: value for name, value in catalog.settings if name.startswith("max_")},
        )

    @router.get("/models/{model}")
    async def show_model(model: str) -> ModelInfo:
        """NAME, or NAME:VERSION."""
        return describe(await catalog.get(*parse_reference(model)))

    @router.get("/models/{model}/report", response_class=HTMLResponse)
    async def show_report(model: str) -> Response:
        """The report of the model's training."""
        loaded = (await catalog.get(*parse_reference(model))).model
        page = await asyncio.to_thread(loaded.summary)
        return HTMLResponse(page, headers={"content-security-policy": _REPORT_POLICY})

    return router


def _protocol(worker: Worker) -> APIRouter:
    router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])

    @router.get("")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "npga", "version": npga.__version__, "extensions": ["binary_tensor_data"]}

    @router.get("/models/{name}")
    @router.get("/models/{name}/versions/{version}")
    async def model_metadata(name: str, version: str | None = None) -> dict[str, Any]:
        model = (await worker.catalog.get(*oip.reference(name, version))).model
        versions = [str(number) for number in worker.catalog.store.versions(model.name)]
        about = {"name": model.name, "versions": versions, "platform": "onnxruntime_onnx"}
        return about | oip.describe_tensors(model)

    @router.get("/models/{name}/ready")
    @router.get("/models/{name}/versions/{version}/ready")
    async def model_ready(name: str, version: str | None = None) -> dict[str, Any]:
        model = (await worker.catalog.get(*oip.reference(name, version))).model
        return {"name": model.name, "ready": True}

    return router


def _page() -> APIRouter:
    router, folder = APIRouter(include_in_schema=False), files("npga_service") / "page"

    @router.get("/")
    def page() -> Response:
        headers = {"content-security-policy": _PAGE_POLICY}
        return HTMLResponse((folder / "index.html").read_bytes(), headers=headers)

    @router.get("/page.js")
    def script() -> Response:
        return Response((folder / "page.js").read_bytes(), media_type="text/javascript")

    return router
