"""The peers: how each is installed, started, tuned and spoken to."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from benchmarks.harness import HERE, ROOT, WORK, Request, free_port, running
from npga.machine import cpu_count

CORES = cpu_count()
SETTINGS = {
    "plain": {"WORKERS": CORES, "THREADS": 1, "BATCH": 1, "WAIT_MS": 0},
    "batched": {"WORKERS": CORES, "THREADS": 1, "BATCH": 32, "WAIT_MS": 1},
    "one worker": {"WORKERS": 1, "THREADS": CORES, "BATCH": 1, "WAIT_MS": 0},
}
"""A peer is credited with its best for each load."""
_NO_TELEMETRY = {
    "DO_NOT_TRACK": 1,
    "INFINITY_ANONYMOUS_USAGE_STATS": 0,
    "BENTOML_DO_NOT_TRACK": "true",
    "ORT_DISABLE_TELEMETRY": 1,
    "CI": "true",
}


def _raw(response):
    return np.frombuffer(response.content, np.float32)


def _triton_request(body):
    size = {"binary_data_size": len(body) + 4}
    tensor = {"name": "body", "shape": [1, 1], "datatype": "BYTES", "parameters": size}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    framed = head + len(body).to_bytes(4, "little") + body
    return Request(
        "/v2/models/encode/infer", framed, {"inference-header-content-length": str(len(head))}
    )


def _triton_codes(response):
    return np.frombuffer(
        response.content[int(response.headers["inference-header-content-length"]) :], np.float32
    )


def _bentoml_codes(response):
    if response.headers["content-type"] == "application/json":
        return np.frombuffer(bytes.fromhex(response.json()[0]), np.float32)
    return _raw(response)


@dataclass(frozen=True)
class Peer:
    name: str
    packages: tuple[str, ...]
    request: Callable[[bytes], Request] = lambda body: Request("/encode", body)
    codes: Callable = _raw
    settings: tuple[str, ...] = tuple(SETTINGS)
    script: str | None = None
    interpreter: str = sys.executable

    @property
    def python(self):
        return WORK / f"env-{self.name}/bin/python" if self.packages else sys.executable

    def install(self):
        """In an environment of its own, with our versions of onnxruntime and Pillow."""
        if self.packages and not self.python.exists():
            shared = [f"{name}=={version(name)}" for name in ("onnxruntime", "orjson", "pillow")]
            uv = shutil.which("uv") or ROOT / ".tools/bin/uv"
            subprocess.run(
                [uv, "venv", "-q", "-p", self.interpreter, self.python.parents[1]], check=True
            )
            subprocess.run(
                [uv, "pip", "install", "-q", "-p", self.python, *shared, *self.packages], check=True
            )

    def start(self, setting, probe, **variables):
        port = free_port()
        libraries = [sysconfig.get_config_var("LIBDIR"), os.environ.get("LD_LIBRARY_PATH", "")]
        environment = (
            SETTINGS[setting]
            | variables
            | {
                "PORT": port,
                "OMP_NUM_THREADS": SETTINGS[setting]["THREADS"],
                "OPENBLAS_NUM_THREADS": 1,
                "LD_LIBRARY_PATH": os.pathsep.join(libraries),  # Triton embeds libpython.
                "BENTOML_HOME": WORK / "bentoml",
                "PYTRITON_HOME": WORK / "pytriton",
            }
        )
        command = [self.python, self.script or f"on_{self.name}.py"]
        ready = lambda url: self.request(probe).send(url).is_success  # noqa: E731
        return running(command, port, ready, environment | _NO_TELEMETRY, cwd=HERE / "peers")


def _form(body):
    return Request.form("/encode", [body])


PEERS = (
    Peer("mosec", ("mosec",), settings=("plain", "batched")),
    Peer("fastapi", ("fastapi", "uvicorn[standard]"), settings=("plain", "one worker")),
    Peer("triton", ("nvidia-pytriton",), _triton_request, _triton_codes),
    Peer("litserve", ("litserve", "python-multipart"), _form),
    Peer("bentoml", ("bentoml",), _form, _bentoml_codes),
)
