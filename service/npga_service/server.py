"""The supervising process: it holds the port, and replaces any worker that dies."""

import os
import socket
import tempfile
from collections.abc import Callable
from functools import partial

import uvicorn
from uvicorn.supervisors import Multiprocess

from npga.errors import NotFoundError, SetupError
from npga_service import logs
from npga_service.settings import Settings


def serve(settings: Settings, announce: Callable[[str], None] = lambda _url: None) -> None:
    """Serve until SIGTERM or Ctrl-C. `announce` gets the URL once connections are accepted."""
    if not settings.models.is_dir():
        raise NotFoundError(
            f"there is no model store at {settings.models}; run npga train or npga demo"
        )
    if settings.device == "cuda":
        from npga.runtime.sessions import choose_provider

        choose_provider("cuda")
    config = uvicorn.Config(
        partial(_load_app, settings),
        factory=True,
        workers=settings.worker_count,
        lifespan="on",
        http="httptools",
        ws="none",
        log_config=logs.CONFIG,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than load balancers keep an idle connection.
        timeout_lame_duck=settings.drain_seconds,
        timeout_graceful_shutdown=25,
        timeout_worker_healthcheck=30,
    )
    with (
        _listen(settings) as listener,
        tempfile.TemporaryDirectory(prefix="npga-metrics-") as folder,
    ):
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Workers multiply nothing in numpy.
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"http://{host}:{listener.getsockname()[1]}"
        supervisor = Multiprocess(config, sockets=[listener])
        logs.event(
            "listening", url=url, workers=settings.worker_count, threads=settings.thread_count
        )
        announce(url)
        supervisor.run()
    if any(worker.exitcode == uvicorn.config.STARTUP_FAILURE for worker in supervisor.processes):
        raise SetupError("a worker could not start; the log above has the cause")


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise SetupError(f"cannot listen on {settings.host}:{settings.port}: {cause}") from None


def _load_app(settings: Settings) -> object:
    """Imported in the workers alone, so that the supervisor stays small and starts at once."""
    from npga_service.app import create_app

    return create_app(settings)
