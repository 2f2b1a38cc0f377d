"""Every interface, on a small and a large input, beside its floor: python -m benchmarks.width"""

import asyncio
import base64
import io
import json
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import grpc
import httpx
import numpy as np
import onnxruntime
import psutil
import pyarrow as pa
import pyarrow.csv
from PIL import Image

import npga
from benchmarks import protocols
from benchmarks.harness import (
    NPGA,
    NPY,
    Request,
    best_seconds,
    free_port,
    photographs,
    print_table,
    saved,
    serving,
)
from npga.machine import keep_freed_memory
from npga.sklearn import NPGA as Estimator
from npga.sklearn import PretrainedEncoder
from npga.store.versions import Store

SIZES = (1, 64, 1000)
BULK_SIZES = (5000, 50_000)


def make_models(store):
    """Models of shapes that nothing was tuned on. Speed does not depend on their training."""
    random = np.random.default_rng(0)
    images = np.stack(list(photographs(200, 40, 56, 3)))
    rows = random.normal(size=(4000, 50)).astype(np.float32)
    fit = partial(Estimator, steps=30, search=False)
    pictures = fit(encoder="conv").fit(
        images, np.arange(200) % 2, factors={"tilt": random.random(200)}
    )
    table = fit().fit(rows, np.arange(4000) % 1000)
    pictures.save(store / "pictures/1")
    table.save(store / "table/1")
    Store(store).set_default("pictures")
    return images, rows, table


def floor(model, inputs):
    """Seconds for bare Pillow and a bare session, on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    graph = "model.int8.onnx" if model.precision == "int8" else "model.onnx"
    session = onnxruntime.InferenceSession(model.folder / graph, options)

    def work():
        for at in range(0, len(inputs), 64):
            batch = inputs[at : at + 64]
            if isinstance(batch, list):
                batch = np.stack([Image.open(io.BytesIO(file)) for file in batch])
            session.run(None, {"x": batch})

    return best_seconds(work, 0.2)


def requests(array, files, rows):
    """Each HTTP form, with the input that its floor is taken on."""
    as_npy, as_json = {"content-type": NPY, "accept": NPY}, {"content-type": "application/json"}
    text = json.dumps({"images": [base64.b64encode(file).decode() for file in files]}).encode()
    named = json.dumps({"rows": [{f"x{i}": v for i, v in enumerate(row)} for row in rows.tolist()]})
    return {
        "`/encode`, npy to npy": (array, Request("/encode", saved(array), as_npy)),
        "`/encode`, npy to JSON": (array, Request("/encode", saved(array), {"content-type": NPY})),
        "`/encode`, form to npy": (files, Request.form("/encode", files, {"accept": NPY})),
        "`/encode`, base64 to JSON": (files, Request("/encode", text, as_json)),
        "`/encode?part=`": (array, Request("/encode?part=label", saved(array), as_npy)),
        "`/classify`": (array, Request("/classify", saved(array), {"content-type": NPY})),
        "`/v2`, binary": (array, protocols.oip("pictures", array)),
        "`/v1/embeddings`": (files, protocols.embeddings("pictures", files)),
        "`/encode`, rows as lists": (
            rows,
            Request("/encode?model=table", json.dumps({"rows": rows.tolist()}).encode(), as_json),
        ),
        "`/encode`, rows by name": (rows, Request("/encode?model=table", named.encode(), as_json)),
        "`/classify`, 1,000 classes, JSON": (
            rows,
            Request("/classify?model=table", saved(rows), {"content-type": NPY}),
        ),
        "`/classify`, 1,000 classes, npy": (
            rows,
            Request("/classify?model=table", saved(rows), as_npy),
        ),
    }


def interfaces(url, channel, store, images, all_rows, estimator):
    pictures, table = (npga.load(name, models=store) for name in ("pictures", "table"))
    client, async_client = npga.Client(url), npga.AsyncClient(url)
    pretrained, cells = PretrainedEncoder(pictures.folder).fit(), {}
    infer = channel.unary_unary(protocols.GRPC_INFER)
    with httpx.Client() as http, asyncio.Runner() as runner:
        for size in SIZES:
            array, rows = images[np.arange(size) % len(images)], all_rows[:size]
            files = [saved(Image.fromarray(image), "JPEG") for image in array]
            works = {
                name: (inputs, lambda r=request: r.send(url, http).raise_for_status())
                for name, (inputs, request) in requests(array, files, rows).items()
            } | {
                "gRPC, array": (
                    array,
                    partial(infer, protocols.oip_grpc("pictures", array).body),
                ),
                "`Client`, files": (files, partial(client.encode, files)),
                "`AsyncClient`, array": (
                    array,
                    lambda a=array: runner.get_loop().run_until_complete(async_client.encode(a)),
                ),
                "`npga.load`, files": (files, partial(pictures.encode, files)),
                "`npga.load`, array": (array, partial(pictures.encode, array)),
                "`PretrainedEncoder`, files": (files, partial(pretrained.transform, files)),
                "`NPGA.transform`, rows": (rows, partial(estimator.transform, rows)),
            }
            floors = {
                id(i): floor(m, i) for m, i in ((pictures, array), (pictures, files), (table, rows))
            }
            for name, (inputs, work) in works.items():
                seconds = best_seconds(work, 0.2)
                cells.setdefault(name, []).append(
                    f"{1e3 * seconds:.2f} ms ({seconds / floors[id(inputs)]:.1f}x)"
                )
    print_table(
        ["Interface", *(f"{n:,}: time (over floor)" for n in SIZES)],
        [[n, *c] for n, c in cells.items()],
    )


def bulk(folder, store, images, rows):
    files, cells = [saved(Image.fromarray(image), "JPEG") for image in images], {}
    (folder / "images").mkdir()
    for size in BULK_SIZES:
        for i in range(size):
            (folder / f"images/{i}.jpg").write_bytes(files[i % len(files)])
        many = np.resize(rows, (10 * size, rows.shape[1]))
        pyarrow.csv.write_csv(
            pa.table({f"x{i}": c for i, c in enumerate(many.T)}), folder / "rows.csv"
        )
        for name, model, data, out, sample in (
            ("A folder of JPEGs to Parquet", "pictures", "images", "out.parquet", files),
            ("A CSV of ten times as many rows to .npy", "table", "rows.csv", "out.npy", rows),
        ):
            count = size if sample is files else len(many)
            least = floor(npga.load(model, models=store), sample) * count / len(sample)
            seconds, peak = _run(
                [*NPGA, "encode", model, folder / data, "--out", folder / out, "--models", store]
            )
            cells.setdefault(name, []).append(
                f"{seconds:.1f} s ({seconds / least:.1f}x), {peak:.0f} MB"
            )
    print_table(
        ["`npga encode`", *(f"{n:,}: time (over floor), peak" for n in BULK_SIZES)],
        [[n, *c] for n, c in cells.items()],
    )


def _run(command):
    """A command's seconds and peak resident megabytes."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, peak / 1e6


def main():
    keep_freed_memory(64)
    with tempfile.TemporaryDirectory() as name:
        store = Path(name, "models")
        images, rows, estimator = make_models(store)
        began = time.perf_counter()
        with serving(store, grpc_port=(port := free_port())) as (url, process):
            ready = time.perf_counter() - began
            time.sleep(1)
            idle = max(child.memory_info().rss for child in psutil.Process(process.pid).children())
            with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
                interfaces(url, channel, store, images, rows, estimator)
        bulk(Path(name), store, images, rows)
    helped = min(_run([*NPGA, "--help"])[0] for _ in range(3))
    measures = [
        ["`npga --help`", f"{helped:.2f} s"],
        ["Until ready", f"{ready:.1f} s"],
        ["An idle worker, with two models", f"{idle / 1e6:.0f} MB"],
    ]
    print_table(["Start-up", ""], measures)


if __name__ == "__main__":
    main()
