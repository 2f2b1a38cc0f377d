"""The supervising process: it holds the port, and replaces any worker that dies."""

import math
import multiprocessing
import os
import signal
import socket
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from npga.errors import NotFoundError, NpgaError, SetupError
from npga.machine import UNIX, allow_open_files, cpu_count, require_extra
from npga_service import logs
from npga_service.board import new_board
from npga_service.process.ports import listen, reserve
from npga_service.protocols.http.connection import Connection
from npga_service.settings import Settings

_DEAR_THREADS = 8
"""As many as one interpreter can keep busy."""
_WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # Workers multiply nothing in numpy.
    # An image in one block goes back to the system when freed. In many, each thread keeps some.
    "PILLOW_BLOCK_SIZE": "1024m",
    "ORT_DISABLE_TELEMETRY": "1",  # Its function for this is too late for the first event.
}


def serve(settings: Settings, announce: Callable[[str], None] = lambda _url: None) -> None:
    """Serve until a signal to stop. `announce` gets the URL once connections are accepted."""
    if not settings.models.is_dir():
        raise NotFoundError(
            f"there is no model store at {settings.models}; run npga train or npga demo"
        )
    os.environ.update(_WORKER_ENVIRONMENT | os.environ)
    if settings.worker_count > 1 and not UNIX:
        raise SetupError("this system can run only one worker; set NPGA_THREADS instead")
    # Each connection is a file. Some are left for models, and for a burst of callers.
    connections = min(
        settings.max_connections, allow_open_files(2 * settings.max_connections) * 3 // 4
    )
    settled = {"device": _settle_device(settings), "max_connections": connections}
    if settled["device"] == "cpu" and _threads_suit(settings):
        settled["workers"] = math.ceil(cpu_count() / _DEAR_THREADS)
    settings = settings.model_copy(update=settled)
    with ExitStack() as stack:
        listener = stack.enter_context(listen(settings))
        if settings.grpc_port is not None:
            require_extra("grpc")
            port = stack.enter_context(reserve(settings, settings.grpc_port))
            settings = settings.model_copy(update={"grpc_port": port})
        totals, loads = (stack.enter_context(new_board()) for _ in range(2))
        config = uvicorn.Config(
            partial(_start_worker, settings, totals, loads),
            factory=True,
            workers=settings.worker_count,
            lifespan="on",
            http=partial(Connection, settings),  # type: ignore[arg-type]
            ws="none",
            log_config=logs.CONFIG,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # Longer than load balancers keep an idle connection.
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=settings.finish_seconds,
            timeout_worker_healthcheck=30,
        )
        supervisor = _Supervisor(config, [listener])
        url = f"http://{settings.address(listener.getsockname()[1])}"
        logs.event(
            "listening",
            url=url,
            grpc_port=settings.grpc_port,
            device=settings.device,
            workers=settings.worker_count,
            threads=settings.thread_count,
        )
        announce(url)
        supervisor.run()
    if any(worker.exitcode == uvicorn.config.STARTUP_FAILURE for worker in supervisor.processes):
        raise SetupError("a worker could not start; the log above has the cause")


class _Supervisor(Multiprocess):
    """A hang-up stops the service, as it does other commands, unless nohup has said otherwise."""

    def __init__(self, config: uvicorn.Config, sockets: list[socket.socket]) -> None:
        nohup = UNIX and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        super().__init__(config, sockets)
        if nohup:
            signal.signal(signal.SIGHUP, signal.SIG_IGN)

    handle_hup = handle_quit = Multiprocess.handle_term


def _settle_device(settings: Settings) -> str:
    """The number of workers depends on it. A passing process looks, and keeps no GPU memory."""
    if settings.device == "cpu" or (settings.device == "auto" and not _has_cuda_build()):
        return "cpu"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_working_device, settings).result()


def _threads_suit(settings: Settings) -> bool:
    """For a dear model, few workers of many threads: one caller can then use all of the cores."""
    if settings.workers or settings.threads or settings.worker_count == 1:
        return False
    from npga.store.manifest import read_manifest
    from npga.store.versions import Store

    store = Store(settings.models)
    with suppress(NpgaError, OSError):  # The workers will say what is wrong.
        return (name := store.default()) is not None and read_manifest(store.folder(name)).is_dear
    return False


def _has_cuda_build() -> bool:
    spec = find_spec("onnxruntime")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("capi/*_cuda*")))


def _working_device(settings: Settings) -> str:
    from npga.runtime.sessions import CPU, choose_provider

    return "cpu" if choose_provider(settings.device) == CPU else "cuda"


def _start_worker(*arguments: Any) -> object:
    """Imported in the workers alone, so that the supervisor stays small and starts at once."""
    from npga_service.process.worker import Worker

    return Worker(*arguments).app
