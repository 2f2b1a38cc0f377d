"""Every route over HTTP. A protocol joins by adding its routers here."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.types import Lifespan

import npga
from npga.errors import NpgaError
from npga_service.engine.catalog import Catalog
from npga_service.engine.inference import Engine
from npga_service.protocols import examples
from npga_service.protocols.http.gateway import Gateway
from npga_service.protocols.http.problems import problem
from npga_service.protocols.http.schemas import PROBLEMS
from npga_service.protocols.native import models
from npga_service.protocols.native import routes as native
from npga_service.protocols.oip import routes as oip
from npga_service.protocols.openai import routes as openai
from npga_service.protocols.visits import Recorder

_PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:"
_PAGE_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


def create_app(
    engine: Engine,
    recorder: Recorder,
    lifespan: Lifespan[FastAPI],
    scrape: Callable[[], bytes],
    should_close: Callable[[object], bool],
) -> Gateway:
    inference = native.inference, oip.inference, openai.inference
    metadata = models.router(engine), oip.metadata(engine), openai.models(engine)
    guarded = *inference, *metadata, _metrics(scrape), _page()
    unguarded = _health(engine), oip.health(engine)
    api = FastAPIOffline(
        title="npga",
        summary="Codes and predictions from nonparametrically guided autoencoders.",
        version=npga.__version__,
        lifespan=lifespan,
        redoc_url=None,
        exception_handlers={NpgaError: _as_problem, HTTPException: _as_problem},
    )
    # The gateway checks the key. This puts it in the OpenAPI document.
    key = [Security(HTTPBearer(auto_error=False))] if engine.settings.api_key else []
    for router in (*guarded, *unguarded):
        api.include_router(router, dependencies=key if router in guarded else [])
    api.openapi = partial(_with_examples, api.openapi, engine.catalog)  # type: ignore[method-assign]
    open_paths = {route.path for route in _routes(*unguarded)}
    return Gateway(engine, recorder, api, _routes(*inference), open_paths, should_close)


def _routes(*routers: APIRouter) -> list[APIRoute]:
    return [route for router in routers for route in router.routes if isinstance(route, APIRoute)]


async def _as_problem(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    else:
        assert isinstance(error, NpgaError)
        status, detail, headers = error.status, error.detail, None
    media_type, body = problem(request.url.path, status, type(error).__name__, detail)
    return Response(body, status, headers, media_type.decode())


def _health(engine: Engine) -> APIRouter:
    routes = APIRouter(tags=["operation"], responses=PROBLEMS)

    @routes.get("/healthz")
    async def live() -> dict[str, str]:
        """Whether this worker can do its work."""
        engine.check_live()
        return {"status": "ok"}

    @routes.get("/readyz")
    async def ready() -> dict[str, str]:
        """Whether the default model is loaded and the service is not shutting down."""
        await engine.check_ready()
        return {"status": "ready"}

    return routes


def _metrics(scrape: Callable[[], bytes]) -> APIRouter:
    routes = APIRouter(tags=["operation"], responses=PROBLEMS)

    @routes.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Prometheus metrics, summed over the workers."""
        return Response(scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return routes


def _page() -> APIRouter:
    routes, folder = APIRouter(include_in_schema=False), files("npga_service") / "page"

    def send(name: str) -> Callable[[], Response]:
        media_type, headers = (
            _PAGE_TYPES[name.rpartition(".")[2]],
            {"content-security-policy": _PAGE_POLICY},
        )
        return lambda: Response((folder / name).read_bytes(), 200, headers, media_type)

    for file in folder.iterdir():
        routes.get("/" + file.name.removesuffix("index.html"))(send(file.name))
    return routes


def _with_examples(plain: Callable[[], dict[str, Any]], catalog: Catalog) -> dict[str, Any]:
    document = deepcopy(plain())
    if default := catalog.current.get(catalog.default or ""):
        examples.fill_in(document, default.model)
    return document
