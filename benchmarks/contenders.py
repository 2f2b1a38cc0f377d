"""The peers: how each is installed, started, tuned and spoken to."""

import json
import os
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from benchmarks.harness import HERE, WORK, Request, free_port, running
from npga.machine import cpu_count

CORES = cpu_count()
SETTINGS = {
    "plain": {"WORKERS": CORES, "THREADS": 1, "BATCH": 1, "WAIT_MS": 0},
    "batched": {"WORKERS": CORES, "THREADS": 1, "BATCH": 32, "WAIT_MS": 1},
    "one worker": {"WORKERS": 1, "THREADS": CORES, "BATCH": 1, "WAIT_MS": 0},
}
"""Every peer runs under each of these, and is credited with its best for each load."""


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

    @property
    def python(self):
        return WORK / f"env-{self.name}/bin/python"

    def install(self):
        """In an environment of its own, with our versions of onnxruntime and Pillow."""
        if not self.python.exists():
            shared = [f"{name}=={version(name)}" for name in ("onnxruntime", "pillow")]
            subprocess.run([sys.executable, "-m", "venv", self.python.parent.parent], check=True)
            subprocess.run(
                [self.python, "-m", "pip", "install", "-q", *shared, *self.packages], check=True
            )

    def start(self, graph, setting, probe):
        port = free_port()
        libraries = [sysconfig.get_config_var("LIBDIR"), os.environ.get("LD_LIBRARY_PATH", "")]
        environment = SETTINGS[setting] | {
            "PORT": port,
            "GRAPH": graph,
            "OPENBLAS_NUM_THREADS": 1,
            "LD_LIBRARY_PATH": os.pathsep.join(libraries),  # Triton embeds libpython.
            "BENTOML_DO_NOT_TRACK": "true",
            "BENTOML_HOME": WORK / "bentoml",
            "PYTRITON_HOME": WORK / "pytriton",
        }
        command = [self.python, f"on_{self.name}.py"]
        ready = lambda url: self.request(probe).send(url).is_success  # noqa: E731
        return running(command, port, ready, environment, cwd=HERE / "peers")


def _form(body):
    return Request.form("/encode", [body])


PEERS = (
    Peer("mosec", ("mosec",)),
    Peer("fastapi", ("fastapi", "uvicorn[standard]")),
    Peer("triton", ("nvidia-pytriton",), _triton_request, _triton_codes),
    Peer("litserve", ("litserve", "python-multipart"), _form),
    Peer("bentoml", ("bentoml",), _form, _bentoml_codes),
)
