"""What the benchmarks share: processes that end with their block, wrk, images and tables."""

import io
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from itertools import chain, cycle
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image

HERE = Path(__file__).parent
ROOT, WORK = HERE.parent, HERE / "work"
NPGA = [sys.executable, "-m", "npga"]
NPY = "application/x-npy"
_CLIENT = httpx.Client(headers={"connection": "close"})

_WRK_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open(os.getenv("BODY"), "rb"):read("*a")
done = function(summary, latency)
  local e = summary.errors
  io.write(string.format("\\n[%d, %d, %d, %d]\\n", summary.requests, summary.duration,
    latency:percentile(50), e.status + e.read + e.write + e.timeout))
end
"""


@dataclass(frozen=True)
class Request:
    path: str
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def form(cls, path, files, headers=None):
        built = httpx.Request("POST", "http://127.0.0.1", files=[("files", f) for f in files])
        return cls(
            path, built.read(), {"content-type": built.headers["content-type"]} | (headers or {})
        )

    def send(self, url, client=None):
        return (client or _CLIENT).post(
            url + self.path, content=self.body, headers=self.headers, timeout=60
        )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, port, ready, environment=None, cwd=None):
    """A server in a process group of its own, once `ready(url)` holds."""
    url, log = f"http://127.0.0.1:{port}", WORK / f"server-{port}.log"
    WORK.mkdir(exist_ok=True)
    variables = os.environ | {name: str(value) for name, value in (environment or {}).items()}
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env=variables, cwd=cwd, stdout=output, stderr=output, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 120
        while not _holds(ready, url):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)
        yield url, process
    finally:
        # BentoML puts each worker in a group of its own.
        family = psutil.Process(process.pid).children(True) if process.poll() is None else []
        for member in (process, *family):
            with suppress(ProcessLookupError):
                os.killpg(member.pid, signal.SIGKILL)
        process.wait()
        log.unlink()


def serving(models, **settings):
    """npga, with its defaults but for these settings."""
    port = free_port()
    environment = {
        f"NPGA_{k.upper()}": v for k, v in (settings | {"models": models, "port": port}).items()
    }
    return running(
        [*NPGA, "serve"], port, lambda url: _CLIENT.get(f"{url}/readyz").is_success, environment
    )


def _holds(ready, url):
    with suppress(httpx.TransportError):
        return ready(url)
    return False


def await_calm(processes):
    """Until these and their children have loaded their models, or finished their backlog."""

    def used():
        family = (
            m
            for p in processes
            for m in (psutil.Process(p.pid), *psutil.Process(p.pid).children(True))
        )
        return sum(sum(member.cpu_times()[:2]) for member in family)

    before = used()
    for _ in range(600):
        time.sleep(0.1)
        if (now := used()) - before < 0.035:
            return
        before = now


def wrk(url, request, callers, seconds):
    """Answers a second, the median latency in milliseconds, and the number of failures."""
    with tempfile.TemporaryDirectory() as folder:
        body, script = Path(folder, "body"), Path(folder, "post.lua")
        body.write_bytes(request.body)
        script.write_text(_WRK_SCRIPT)
        headers = [f"-H{name}: {value}" for name, value in request.headers.items()]
        options = ["-t1", f"-c{callers}", "-d1h", "--timeout=60s", f"-s{script}", *headers]
        with subprocess.Popen(
            ["wrk", *options, url + request.path],
            env=os.environ | {"BODY": str(body)},
            stdout=subprocess.PIPE,
        ) as process:
            time.sleep(seconds)
            process.send_signal(signal.SIGINT)  # Its own durations are whole seconds.
            output = process.stdout.read()
    count, duration, median, failed = json.loads(output.splitlines()[-1])
    return {"rate": (count - failed) / duration * 1e6, "median": median / 1e3, "failed": failed}


def drive(url, requests, callers, seconds):
    """As `wrk`, for slow answers: those still in hand at the end are waited for, and count.

    Each request has a new connection, so that a busy worker takes none.
    """

    def call(own):
        timings = []
        while not timings or time.perf_counter() < began + seconds:
            request, start = next(own), time.perf_counter()
            with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
                connection.request("POST", request.path, request.body, request.headers)
                (response := connection.getresponse()).read()
            timings.append((time.perf_counter() - start, response.status != 200))
        return timings

    began = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        timings = pool.map(call, [cycle(requests)] * callers)
        latencies, failed = np.concatenate(list(timings)).T
    rate = (len(failed) - failed.sum()) / (time.perf_counter() - began)
    return {"rate": rate, "median": 1e3 * np.median(latencies), "failed": int(failed.sum())}


def photographs(count, height, width, channels, seed=0):
    """Seeded images with detail at every scale, which compress about as photographs do."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        total = np.zeros((height, width, 3), np.float32)
        for coarseness in (1, 4, 16, 64, 512):
            noise = random.integers(
                0, 256, (height // coarseness + 2, width // coarseness + 2, 3), np.uint8
            )
            layer = Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC)
            total += np.asarray(layer) * np.float32(0.08 if coarseness == 1 else 0.23)
        yield Image.fromarray(total.astype(np.uint8)).convert("L" if channels == 1 else "RGB")


def saved(value, kind=None):
    """An image in a file format, or an array as .npy."""
    file = io.BytesIO()
    if kind:
        value.save(file, kind, quality=90)
    else:
        np.save(file, value)
    return file.getvalue()


def framed(files):
    """Several files, as the peers take them."""
    return b"FILES" + b"".join(len(file).to_bytes(4, "little") + file for file in files)


def best_seconds(work, budget=0.5):
    """The least of as many timings as fit in the budget, after one run to warm up."""
    work()
    timings, end = [], time.perf_counter() + budget
    while len(timings) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        timings.append(time.perf_counter() - start)
    return min(timings)


def print_table(header, rows):
    for row in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
