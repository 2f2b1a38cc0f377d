"""Photograph models beside DINOv2-small as others serve it, over HTTP and on real JPEG files.

python -m benchmarks.photographs PHOTOGRAPHS --model TITLE FOLDER ERROR... [--plot FILE]

ERROR is the setting's error over that of DINOv2-small with logistic regression, which
benchmarks.suite measures. npga gives labels and novelty, and the peers only their class token.
"""

import argparse
import base64
import json
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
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
    "infinity": (INFINITY, "facebook/dinov2-small"),
}


@dataclass
class Result:
    title: str
    rates: dict[str, float]
    """Images a second, by load."""
    error: float | None = None
    """Ours have one."""

    @property
    def best(self):
        return max(self.rates.values())


def rates(url, process, request, jpegs, loads, seconds):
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
    if not QUANTISED.exists():
        subprocess.run([sys.executable, HERE / "peers/dinov2.py", EXACT, QUANTISED], check=True)
    tokens = []
    for title, (peer, graph) in PEERS.items():
        peer.install()
        found = {}
        for setting in peer.settings:
            variables = {"ENGINE": peer.name, "GRAPH": graph, "DRAFT": 1}
            with peer.start(setting, jpegs[:1], **variables) as (url, process):
                token = peer.codes(peer.request(jpegs[:1]).send(url))
                tokens.append(token / np.linalg.norm(token))
                if tokens[0] @ tokens[-1] < _LEAST_COSINE:
                    raise RuntimeError(f"wrong answer from {title}")
                loads = LOADS if peer is INFINITY else TRIED[setting]
                found |= rates(url, process, peer.request, jpegs, loads, seconds)
        yield Result(title, found)


def ours(title, folder, error, jpegs, seconds):
    def request(files):
        return Request.form("/classify", files)

    model = npga.load(folder, threads=1)
    with recipes.alone(model) as store, serving(store) as (url, process):
        if request(jpegs[:1]).send(url).json()["predictions"] != model.classify(jpegs[:1]):
            raise RuntimeError(f"wrong answer from {title}")
        found = rates(url, process, request, jpegs, LOADS, seconds)
    print(
        f"{title}: novelty adds {recipes.novelty_ms(model):.2f} ms to {model.manifest.cost.ms:.1f}"
    )
    return Result(title, found, float(error))


def cells(result, peers):
    """Ours come with their ratios to the best peer on float32 or bf16, and to the best of all."""
    for load in LOADS:
        rate, exact = result.rates[load], [peer for peer in peers if peer.title != OWN_INT8]
        ratios = (rate / max(peer.rates[load] for peer in group) for group in (exact, peers))
        yield f"{rate:.1f}" + (": {:.1f}x / {:.1f}x".format(*ratios) if result.error else "")


def plot(peers, own, file):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
    annotate = partial(axes.annotate, textcoords="offset points")
    peers, own = (sorted(each, key=lambda result: result.best) for each in (peers, own))
    for i, peer in enumerate(peers):
        fill = "white" if peer.title == OWN_INT8 else "0.4"  # Its error is not measured.
        axes.plot(peer.best, 1, "s", color="0.4", markerfacecolor=fill, markersize=5)
        line = {"arrowstyle": "-", "color": "0.75", "relpos": (0, 0), "shrinkA": 0}
        above = 0, 3 + 11 * (len(peers) - i)
        annotate(peer.title, (peer.best, 1), above, color="0.3", size=8, arrowprops=line)
    axes.plot([r.best for r in own], [r.error for r in own], "o-", color="tab:blue", label="npga")
    for result in own:
        annotate(result.title, (result.best, result.error), (6, -11), color="tab:blue", size=9)
    axes.plot([], [], "s", color="0.4", markersize=5, label="DINOv2-small, logistic regression")
    axes.axhline(1, color="0.85", linewidth=0.8, zorder=0)
    axes.set(xscale="log", xlabel=f"Photographs a second, over HTTP on {CORES} cores")
    axes.set(ylabel="Error, relative to DINOv2-small")
    axes.margins(0.15, 0.3)
    axes.xaxis.set_major_locator(plt.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set(major_formatter="{x:g}", minor_formatter=plt.NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right", fontsize=9)
    figure.savefig(file, dpi=120)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("--model", nargs=3, action="append", required=True)
    parser.add_argument("--plot", type=Path, default=WORK / "photographs.png")
    parser.add_argument("--seconds", type=float, default=4)
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    jpegs = [file.read_bytes() for file in recipes.some_of(options.photographs, FILES)]
    own = [ours(*model, jpegs, options.seconds) for model in options.model]
    peers = list(theirs(jpegs, options.seconds))
    (WORK / "photographs.json").write_text(json.dumps([vars(each) for each in own + peers]))
    rows = ([r.title, f"{r.error:.2f}" if r.error else "", *cells(r, peers)] for r in own + peers)
    print_table(["Server", "Error", *LOADS], rows)
    plot(peers, own, options.plot)


if __name__ == "__main__":
    main()
