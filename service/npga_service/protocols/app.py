"""Every route over HTTP. A protocol joins by adding its routers here."""

from collections.abc import Callable
from importlib.resources import files

from fastapi import APIRouter, FastAPI, Request, Response, Security
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.types import Lifespan

import npga
from npga.errors import NpgaError
from npga_service.engine.inference import Engine
from npga_service.protocols.http.gateway import Gateway
from npga_service.protocols.http.problems import problem
from npga_service.protocols.http.schemas import PROBLEMS
from npga_service.protocols.native import models
from npga_service.protocols.native import routes as native
from npga_service.protocols.oip import routes as oip
from npga_service.protocols.openai import routes as openai
from npga_service.protocols.visits import Recorder

_PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; style-src 'self' 'unsafe-inline'"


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

    @routes.get("/")
    def page() -> Response:
        headers = {"content-security-policy": _PAGE_POLICY}
        return HTMLResponse((folder / "index.html").read_bytes(), headers=headers)

    @routes.get("/page.js")
    def script() -> Response:
        return Response((folder / "page.js").read_bytes(), media_type="text/javascript")

    return routes
