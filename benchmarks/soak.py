"""A long mixed load with promotions, then an overload: python -m benchmarks.soak STORE/NAME

The model must take single images and have versions 1 and 2. Only a copy of it is served. A second
argument sets the number of requests in the mixed load.
"""

import asyncio
import base64
import json
import shutil
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import aiohttp
import grpc
import numpy as np
import psutil
import uvloop

import npga
from benchmarks import protocols
from benchmarks.harness import (
    NPY,
    Request,
    free_port,
    photographs,
    print_table,
    saved,
    serving,
    wrk,
)
from npga.store.versions import Store

REQUESTS, CALLERS = 100_000, 64


def mixture(models):
    """Requests of every form and protocol, a tenth of them bad, and each version's answers."""
    name, spec = models[1].name, models[1].spec
    images = list(photographs(450, *spec.shape))
    for i in range(450):
        picked = (images + images)[i : i + 1 + i % 5]
        files = [saved(image, "PNG") for image in picked]
        array = np.stack(picked).reshape(-1, *spec.shape)
        text = json.dumps({"images": [base64.b64encode(file).decode() for file in files]}).encode()
        request = [
            Request("/encode", files[0], {"content-type": "image/png"}),
            Request.form("/encode", files, {"accept": NPY}),
            Request("/encode", saved(array), {"content-type": NPY, "accept": NPY}),
            Request("/classify", text, {"content-type": "application/json", "accept": NPY}),
            protocols.oip(name, array),
            protocols.oip_grpc(name, array),
            protocols.embeddings(name, files),
        ][i % 7]
        method = npga.Model.probabilities if request.path == "/classify" else npga.Model.encode
        yield (
            request,
            {v: method(model, array[: 1 if i % 7 == 0 else None]) for v, model in models.items()},
        )
        if i % 9 == 0:
            yield (
                Request(request.path, request.body[: len(request.body) // 2], request.headers),
                None,
            )


def megabytes(pid):
    return sum(child.memory_info().rss for child in psutil.Process(pid).children()) / 1e6


async def over_http(session, url, request):
    """The answer's status, headers and body."""
    async with session.post(url + request.path, data=request.body, headers=request.headers) as got:
        return got.status, got.headers, await got.read()


async def over_grpc(channel, request):
    call = channel.unary_unary(request.path)(request.body)
    if (code := await call.code()) != grpc.StatusCode.OK:
        return 422 if code == grpc.StatusCode.INVALID_ARGUMENT else code.name, {}, b""
    return 200, await call.trailing_metadata(), await call


async def soak(url, grpc_address, process, store, name, requests):
    models = {version: npga.load(store.folder(name, version)) for version in (1, 2)}
    cases, numbers, counts, memory = list(mixture(models)), iter(range(requests)), Counter(), []

    async def call(session):
        channel = grpc.aio.insecure_channel(grpc_address, [("grpc.use_local_subchannel_pool", 1)])
        for number in numbers:
            request, expected = cases[number % len(cases)]
            status, headers, body = await (
                over_grpc(channel, request)
                if request.path == protocols.GRPC_INFER
                else over_http(session, url, request)
            )
            counts[f"Status {status}"] += 1
            if expected is None or status != 200:
                counts["Wrong answers"] += status != (200 if expected else 422)
            else:
                version = int(headers["npga-model"].partition(":")[2])
                found, right = protocols.values(request, headers, body), expected[version].ravel()
                counts[f"From version {version}"] += 1
                counts["Wrong answers"] += bool(
                    found.shape != right.shape or np.abs(found - right).max() > 1e-4
                )
            if (number + 1) % (requests // 5) == 0:
                memory.append(f"{megabytes(process.pid):.0f}")
        await channel.close()

    async def promote():
        while True:
            await asyncio.sleep(2)
            counts["Promotions"] += 1
            store.promote(name, 1 + counts["Promotions"] % 2)

    async with aiohttp.ClientSession() as session:
        promoter = asyncio.create_task(promote())
        await asyncio.gather(*(call(session) for _ in range(CALLERS)))
        promoter.cancel()
    print_table(
        ["Soak", ""], [*sorted(counts.items()), ["Workers' MB at each fifth", ", ".join(memory)]]
    )


def watch(url, pid, seconds):
    """In a process of its own, and on a new connection each time, as a real probe is."""
    readings, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        urllib.request.urlopen(f"{url}/healthz").close()
        readings.append((1e3 * (time.perf_counter() - start), megabytes(pid)))
        time.sleep(0.05)
    return readings


async def overload(url, process, spec, seconds=15):
    """Arrivals at a fixed rate, whatever is answered, as from many independent callers."""
    request = Request.form(
        "/encode", [saved(i, "PNG") for i in photographs(256, *spec.shape)], {"accept": NPY}
    )
    rate = 10 * (await asyncio.to_thread(wrk, url, request, 8, 3))["rate"]
    counts = Counter()

    async def send(session):
        status, *_ = await over_http(session, url, request)
        counts[f"Status {status}"] += 1
        return status

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        with ProcessPoolExecutor(1) as pool:
            watcher, start = pool.submit(watch, url, process.pid, seconds), time.perf_counter()
            async with asyncio.TaskGroup() as group:
                for i in range(int(rate * seconds)):
                    await asyncio.sleep(start + i / rate - time.perf_counter())
                    group.create_task(send(session))
                offered = (i + 1) / (time.perf_counter() - start)
        waits, memory = zip(*watcher.result(), strict=True)
        rows = sorted(counts.items())
        after = await send(session)
    rows += [
        ["Requests/s, sustainable and offered", f"{rate / 10:.0f}, {offered:.0f}"],
        ["`/healthz` ms: median, worst", f"{np.median(waits):.0f}, {max(waits):.0f}"],
        ["Workers' MB: before, peak", f"{memory[0]:.0f}, {max(memory):.0f}"],
        ["The next request after it", after],
    ]
    print_table(["Overload", ""], rows)


def main(folder, requests=REQUESTS):
    with tempfile.TemporaryDirectory() as root:
        shutil.copytree(folder, Path(root, folder.name))
        with serving(root, grpc_port=(port := free_port())) as (url, process):
            store = Store(Path(root))
            uvloop.run(soak(url, f"127.0.0.1:{port}", process, store, folder.name, requests))
            uvloop.run(overload(url, process, npga.load(folder).spec))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
