"""Photograph models beside DINOv2-small as others serve it, over HTTP and on real JPEG files.

python -m benchmarks.photographs PHOTOGRAPHS TITLE=MODEL_FOLDER...

npga gives labels and novelty, and the peers only their class token. benchmarks.frontier plots the
rates, which are saved in work/photographs.json.
"""

import argparse
import base64
import json
import subprocess
import sys
from itertools import batched
from pathlib import Path

import numpy as np

import npga
from benchmarks import recipes
from benchmarks.contenders import CORES, Peer
from benchmarks.harness import (
    HERE,
    WORK,
    Request,
    await_calm,
    drive,
    framed,
    print_table,
    serving,
)
from npga.training.backbones.weights import fetch

FILES, BATCH = 64, 8
SINGLE, CROWD, BATCHES = LOADS = ("One caller", "Many callers", f"Batches of {BATCH}")
CALLERS = {SINGLE: 1, CROWD: 4 * CORES, BATCHES: 2 * CORES}
TRIED = {"plain": (CROWD, BATCHES), "one worker": (SINGLE,)}
EXACT, QUANTISED = WORK / "dinov2.onnx", WORK / "dinov2.int8.onnx"
OWN_INT8 = "onnxruntime, int8"
_LEAST_COSINE = 0.6
"""To the first peer's token: infinity crops images, and a stock int8 graph is far from exact."""


def _infinity_request(files):
    uris = [f"data:image/jpeg;base64,{base64.b64encode(file).decode()}" for file in files]
    body = {"model": "dinov2", "input": uris, "modality": "image", "encoding_format": "base64"}
    return Request("/embeddings", json.dumps(body).encode(), {"content-type": "application/json"})


def _infinity_codes(response):
    return np.frombuffer(base64.b64decode(response.json()["data"][0]["embedding"]), np.float32)


def _route(name, *packages):
    return Peer(
        name,
        packages and ("fastapi", "uvicorn[standard]", *packages),
        lambda files: Request("/encode", framed(files)),
        settings=tuple(TRIED),
        script="on_fastapi.py",
    )


INFINITY = Peer(
    "infinity",
    ("infinity-emb[server,torch,vision]",),
    _infinity_request,
    _infinity_codes,
    settings=("one worker",),
    interpreter="3.11",
)
PEERS = {
    "onnxruntime": (_route("onnxruntime"), EXACT),
    OWN_INT8: (_route("onnxruntime"), QUANTISED),
    "OpenVINO": (_route("openvino", "openvino"), EXACT),
    "torch": (_route("torch"), ""),
    "infinity": (INFINITY, ""),
}


def rates(url, process, request, jpegs, loads, seconds):
    """Images a second, by load."""
    found = {}
    for load in loads:
        size = BATCH if load == BATCHES else 1
        requests = [request(files) for files in batched(jpegs, size, strict=True)]
        drive(url, [request(jpegs[:1])], CALLERS[load], 0)
        await_calm([process])
        result = drive(url, requests, CALLERS[load], seconds)
        if result["failed"]:
            raise RuntimeError(f"{result['failed']} requests failed")
        found[load] = size * result["rate"]
    return found


def theirs(jpegs, seconds):
    weights = fetch("facebook/dinov2-small").folder
    if not QUANTISED.exists():
        exporter = [sys.executable, HERE / "peers/dinov2.py"]
        subprocess.run([*exporter, weights, EXACT, QUANTISED], check=True)
    tokens = []
    for title, (peer, graph) in PEERS.items():
        peer.install()
        found = {}
        for setting in peer.settings:
            variables = {"ENGINE": peer.name, "GRAPH": graph, "WEIGHTS": weights, "DRAFT": 1}
            with peer.start(setting, jpegs[:1], **variables) as (url, process):
                token = peer.codes(peer.request(jpegs[:1]).send(url))
                tokens.append(token / np.linalg.norm(token))
                if tokens[0] @ tokens[-1] < _LEAST_COSINE:
                    raise RuntimeError(f"wrong answer from {title}")
                loads = LOADS if peer is INFINITY else TRIED[setting]
                found |= rates(url, process, peer.request, jpegs, loads, seconds)
        yield title, found


def ours(folder, jpegs, seconds):
    def request(files):
        return Request.form("/classify", files)

    model = npga.load(folder, threads=1)
    with recipes.alone(model) as store, serving(store) as (url, process):
        if request(jpegs[:1]).send(url).json()["predictions"] != model.classify(jpegs[:1]):
            raise RuntimeError(f"wrong answer from {folder}")
        return rates(url, process, request, jpegs, LOADS, seconds)


def keep_best(kept, found):
    """Other work on the host can only slow a server down."""
    for title, rates in found:
        before = kept.get(title, rates)
        kept[title] = {load: max(before[load], rates[load]) for load in LOADS}


def cells(rates, peers):
    """With the ratios to the best peer on float32 or bf16, and to the best of all."""
    exact = [peer for title, peer in peers.items() if title != OWN_INT8]
    for load, rate in rates.items():
        ratios = (rate / max(peer[load] for peer in group) for group in (exact, peers.values()))
        yield "{:.1f}: {:.1f}x / {:.1f}x".format(rate, *ratios)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    jpegs = [file.read_bytes() for file in recipes.some_of(options.photographs, FILES)]
    folders = dict(model.rsplit("=", 1) for model in options.models)
    own, peers = {}, {}
    for _ in range(options.rounds):
        keep_best(own, ((title, ours(f, jpegs, options.seconds)) for title, f in folders.items()))
        keep_best(peers, theirs(jpegs, options.seconds))
    results = {"cores": CORES, "npga": own, "peers": peers}
    (WORK / "photographs.json").write_text(json.dumps(results))
    rows = [[f"npga, {title}", *cells(found, peers)] for title, found in own.items()]
    rows += [[title, *(f"{found[load]:.1f}" for load in LOADS)] for title, found in peers.items()]
    print_table(["Images a second", *LOADS], rows)


if __name__ == "__main__":
    main()
