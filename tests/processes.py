"""The real command and the real server, as processes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from npga.client import POOL

ROOT = Path(__file__).parent.parent
NPGA = [sys.executable, "-m", "npga"]


def run(*arguments, **options):
    command = [*NPGA, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def succeed(*arguments, **options):
    result = run(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def refusal(*arguments, **options):
    """The one message of a command that must fail."""
    result = run(*arguments, **options)
    assert result.returncode == 1, result.stderr
    assert "Traceback" not in result.stderr
    assert result.stdout == ""
    [message] = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    return message


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.02)
    return value


@dataclass
class Server:
    process: subprocess.Popen
    log: Path
    url: str = ""
    http: httpx.Client = None

    def events(self, name):
        lines = self.log.read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if entry["event"] == name]

    @property
    def workers(self):
        return [psutil.Process(entry["pid"]) for entry in self.events("worker started")]

    @property
    def grpc(self):
        return f"127.0.0.1:{self.events('listening')[0]['grpc_port']}"

    def metric(self, name):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))


@contextmanager
def serving(models, command=(*NPGA, "serve"), cwd=None, **settings):
    """A server on a free loopback port, with every worker started."""
    settings = {"models": models, "port": 0, "workers": 1, "drain_seconds": 0} | settings
    environment = os.environ | {
        f"NPGA_{k.upper()}": str(v) for k, v in settings.items() if v is not None
    }
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, cwd=cwd)
        server = Server(process, Path(log.name))
        try:
            started, workers = "worker started", settings["workers"] or 1
            eventually(
                lambda: process.poll() is not None or len(server.events(started)) >= workers, 180
            )
            assert process.poll() is None, server.log.read_text()
            server.url = server.events("listening")[0]["url"]
            with httpx.Client(base_url=server.url, timeout=60, limits=POOL) as server.http:
                yield server
        finally:
            process.terminate()
            process.wait(60)
