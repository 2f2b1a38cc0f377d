"""Every recipe beside its peers, on loopback: python -m benchmarks.serving PHOTOGRAPHS [MODEL]...

PHOTOGRAPHS has a folder of JPEG files for each class. The first run trains the models on a few.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import recipes
from benchmarks.contenders import CORES, PEERS
from benchmarks.harness import (
    NPY,
    WORK,
    Request,
    await_calm,
    drive,
    framed,
    print_table,
    saved,
    serving,
    wrk,
)
from npga.inputs.arrays import read_npy
from npga.inputs.batches import stack_images
from npga.runtime.sessions import cut
from npga.store.manifest import GRAPHS

SINGLE, CROWD, ARRAYS, THUMBNAILS, JPEGS, HUGE = LOADS = (
    "One caller", "Many callers", "Arrays", "Small JPEGs", "Photographs", "12 MP JPEG",
)  # fmt: skip
# Batching can only help many small requests, and a single worker only a single caller.
TRIED = {"plain": LOADS, "batched": (CROWD,), "one worker": (SINGLE,)}
_BATCH_MS = 60
"""A dear model's batches hold about this much work, so that a run has several."""


@dataclass(frozen=True)
class Load:
    inputs: object
    callers: int
    ours: Request
    theirs: bytes


def make_loads(model, path, jpegs, photo):
    dear = model.manifest.is_dear
    size = int(np.clip(_BATCH_MS / model.manifest.cost.inference_ms, 1, 64))
    few, many = (4 * CORES, 4 * CORES) if dear else (8 * CORES, 64)
    accept = {} if path == "/classify" else {"accept": NPY}

    def load(inputs, callers, body, media_type):
        ours = Request(path, body, {"content-type": media_type} | accept)
        return Load(inputs, callers, ours, body)

    def files(batch):
        return Load(batch, few, Request.form(path, batch, accept), framed(batch))

    thumbnails = [recipes.thumbnail(file) for file in jpegs[:size]]
    if model.spec.kind == "rows":
        array = recipes.table(size, 10)[0]
        one = array[:1], saved(array[:1]), NPY
    else:
        own = jpegs[:size] if dear else thumbnails
        array, one = stack_images(own, model.spec), (own[:1], own[0], "image/jpeg")
    loads = {
        SINGLE: load(one[0], 1, *one[1:]),
        CROWD: load(one[0], many, *one[1:]),
        ARRAYS: load(array, few, saved(array), NPY),
    }
    if model.spec.kind == "images":
        loads |= {} if dear else {THUMBNAILS: files(thumbnails)}
        loads[JPEGS] = files(jpegs[:size])
        loads[HUGE] = load([photo], 2 * CORES, photo, "image/jpeg")
    return loads


def mosaic(jpegs):
    """A 12-megapixel JPEG file with the detail of real photographs."""
    photo = Image.new("RGB", (4000, 3000))
    for i, path in enumerate(jpegs[:48]):
        photo.paste(Image.open(path).resize((500, 500)), (500 * (i % 8), 500 * (i // 8)))
    return saved(photo, "JPEG")


def start_all(stack, model, peers, output, probe):
    """By (server, graph, setting), each one's address. Only one of them is ever busy."""
    store = stack.enter_context(recipes.alone(model))
    classes = " ".join(model.classes) if output == "probabilities" else ""
    servers = {("npga", model.precision, "plain"): serving(store)}
    for graph in {"float32", model.precision}:
        (file := WORK / f"{graph}.onnx").write_bytes(cut(model.read(GRAPHS[graph]), [output]))
        for peer in peers:
            for setting in peer.settings:
                if not (setting == "batched" and model.manifest.is_dear):
                    servers[peer.name, graph, setting] = peer.start(
                        setting, probe, GRAPH=file, CLASSES=classes
                    )
    with ThreadPoolExecutor(len(servers)) as pool:
        urls, processes = zip(*pool.map(stack.enter_context, servers.values()), strict=True)
    await_calm(processes)
    return dict(zip(servers, urls, strict=True))


def compare(model, peers, jpegs, photo, seconds):
    """Records of every measurement. Each server's answer is checked before it is timed."""
    names_classes = len(model.classes) == recipes.MANY_CLASSES
    path, output = ("/classify", "probabilities") if names_classes else ("/encode", "codes")
    loads, by_name = make_loads(model, path, jpegs, photo), {peer.name: peer for peer in peers}
    with ExitStack() as stack:
        urls = start_all(stack, model, peers, output, loads[SINGLE].theirs)
        for title, load in loads.items():
            expected = (model.probabilities if names_classes else model.encode)(load.inputs)
            for (server, graph, setting), url in urls.items():
                if title not in TRIED[setting]:
                    continue
                peer = by_name.get(server)
                request = peer.request(load.theirs) if peer else load.ours
                response = request.send(url).raise_for_status()
                if names_classes:
                    found = [[*p["probabilities"].values()] for p in response.json()["predictions"]]
                else:
                    found = peer.codes(response) if peer else read_npy(response.content)
                if np.linalg.norm(
                    np.reshape(found, expected.shape) - expected
                ) > 0.3 * np.linalg.norm(expected):
                    raise RuntimeError(f"wrong answer from {server}, for {model.name} and {title}")
                if model.manifest.is_dear or title in (JPEGS, HUGE):
                    result = drive(url, [request], load.callers, seconds)
                else:
                    result = wrk(url, request, load.callers, seconds)
                rate = 1e3 / result["median"] if title == SINGLE else result["rate"] * len(expected)
                yield {
                    "server": server,
                    "graph": graph,
                    "load": title,
                    "rate": rate,
                    "failed": result["failed"],
                }


def cell(records, load):
    """Our rate, and its ratio to the best peer's on float32 and on any int8 graph."""
    found = [record for record in records if record["load"] == load]
    if not found:
        return ""
    ours, *theirs = found
    ratios = (
        ours["rate"] / max(record["rate"] for record in theirs if record["graph"] == graph)
        for graph in dict.fromkeys(["float32", ours["graph"]])
    )
    return f"{ours['rate']:,.0f}: " + " / ".join(f"{ratio:.1f}" for ratio in ratios)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("models", nargs="*", choices=(known := recipes.recipes()))
    parser.add_argument(
        "--peers", nargs="+", default=["mosec", "fastapi"], choices=[p.name for p in PEERS]
    )
    parser.add_argument("--seconds", type=float, default=1)
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    wanted = {name: known[name] for name in options.models or known}
    recipes.prepare(options.photographs, wanted)
    peers = [peer for peer in PEERS if peer.name in options.peers]
    for peer in peers:
        peer.install()
    files = recipes.some_of(options.photographs, 64)
    jpegs, photo, results = [file.read_bytes() for file in files], mosaic(files), {}

    def rows():
        for model in recipes.distinct(wanted):
            results[name := model.name] = list(compare(model, peers, jpegs, photo, options.seconds))
            (WORK / "serving.json").write_text(json.dumps(results))
            yield name, *(cell(results[name], load) for load in LOADS)

    print_table(["Model", *LOADS], rows())
    for model in recipes.distinct(wanted):
        if not model.manifest.is_dear:  # A backbone's time varies by far more.
            print(f"Novelty adds {1e3 * recipes.novelty_ms(model):.0f} µs to {model.name}")
    print("Failed requests:", sum(r["failed"] for records in results.values() for r in records))


if __name__ == "__main__":
    main()
