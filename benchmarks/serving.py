"""npga beside its peers, under wrk on loopback: python -m benchmarks.serving MODEL_FOLDER..."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

import npga
from benchmarks.contenders import CORES, PEERS, SETTINGS
from benchmarks.harness import (
    NPY,
    WORK,
    Request,
    best_seconds,
    photographs,
    print_table,
    saved,
    serving,
    wrk,
)
from npga.inputs.arrays import read_npy
from npga.runtime.sessions import cut
from npga.store.manifest import GRAPHS

SINGLE, CROWD, ARRAYS, JPEGS, PHOTOS = LOADS = (
    "One image, one caller: median ms",
    "One image a request, 64 callers: requests/s",
    "Batches of 64 as arrays: images/s",
    "Batches of 64 as JPEG files: images/s",
    "12-megapixel JPEGs: images/s",
)
# Batching can only help many small requests, and a single worker only a single caller.
TRIED = {"plain": LOADS, "batched": (CROWD,), "one worker": (SINGLE,)}


@dataclass(frozen=True)
class Load:
    inputs: object
    callers: int
    ours: Request
    theirs: bytes


def make_loads(model):
    spec, path = model.spec, f"/encode?model={model.reference}"
    images = list(photographs(64, *spec.shape))
    array = np.stack(images).reshape(-1, *spec.shape)
    png, jpegs = saved(images[0], "PNG"), [saved(image, "JPEG") for image in images]
    photo = saved(next(photographs(1, 3000, 4000, 3)), "JPEG")
    framed = b"FILES" + b"".join(len(file).to_bytes(4, "little") + file for file in jpegs)

    def ours(body, media_type):
        return Request(path, body, {"content-type": media_type, "accept": NPY})

    return {
        SINGLE: Load([png], 1, ours(png, "image/png"), png),
        CROWD: Load([png], 64, ours(png, "image/png"), png),
        ARRAYS: Load(array, 8, ours(saved(array), NPY), saved(array)),
        JPEGS: Load(jpegs, 8, Request.form(path, jpegs, {"accept": NPY}), framed),
        PHOTOS: Load([photo], 4, ours(photo, "image/jpeg"), photo),
    }


def measure(url, request, read_codes, load, expected, seconds):
    """Check the answers, which also warms every worker, and only then time them."""
    with ThreadPoolExecutor(4) as pool:
        for response in pool.map(lambda _: request.send(url), range(4)):
            codes = read_codes(response.raise_for_status()).reshape(expected.shape)
            if np.linalg.norm(codes - expected) > 0.1 * np.linalg.norm(expected):
                raise RuntimeError(f"wrong codes from {url}")
    result = wrk(url, request, load.callers, seconds)
    return result | {"rate": result["rate"] * len(expected)}


def compare(folder, peers, seconds):
    """Records of every measurement. npga runs before each peer, so that drift hits both."""
    model = npga.load(folder, precision="float32")
    loads = make_loads(model)
    expected = {name: model.encode(load.inputs) for name, load in loads.items()}
    for precision, name in GRAPHS.items():
        (WORK / f"{precision}.onnx").write_bytes(cut(model.read(name), "codes"))

    def ours(server, graph, names):
        with serving(model.folder.parent.parent, precision=graph) as (url, _):
            for name in names:
                read = lambda response: read_npy(response.content)  # noqa: E731
                result = measure(url, loads[name].ours, read, loads[name], expected[name], seconds)
                yield {
                    "server": server,
                    "graph": graph,
                    "setting": "default",
                    "load": name,
                } | result

    yield {
        "server": "bare",
        "graph": "int8",
        "load": ARRAYS,
        "rate": _bare_rate(folder, loads[ARRAYS].inputs),
    }
    yield from ours("npga on float32", "float32", [ARRAYS])
    for peer in peers:
        yield from ours("npga", "int8", LOADS)
        for graph in GRAPHS:
            for setting in SETTINGS:
                with peer.start(WORK / f"{graph}.onnx", setting, loads[SINGLE].theirs) as (url, _):
                    for name in TRIED[setting]:
                        request = peer.request(loads[name].theirs)
                        result = measure(
                            url, request, peer.codes, loads[name], expected[name], seconds
                        )
                        yield {
                            "server": peer.name,
                            "graph": graph,
                            "setting": setting,
                            "load": name,
                        } | result


def _bare_rate(folder, batch):
    """onnxruntime alone, with one session's thread on each core."""
    model = npga.load(folder, threads=1)
    with ThreadPoolExecutor(CORES) as pool:
        seconds = best_seconds(
            lambda: list(pool.map(model.run, [batch] * 8 * CORES, [("codes",)] * 8 * CORES)), 2
        )
    return 8 * CORES * len(batch) / seconds


def summary(records, server, graph, load):
    """Our median over the rounds, or a peer's best setting."""
    found = [r for r in records if (r["server"], r["graph"], r["load"]) == (server, graph, load)]
    if server == "npga":
        return {key: median(r[key] for r in found) for key in ("rate", "median", "p99")}
    return max(found, key=lambda r: _speed(r, load))


def _speed(result, load):
    return 1 / result["median"] if load == SINGLE else result["rate"]


def ratios(records, graph):
    peers = {r["server"] for r in records} & {peer.name for peer in PEERS}
    return [
        _speed(summary(records, "npga", "int8", load), load)
        / max(_speed(summary(records, peer, graph, load), load) for peer in peers)
        for load in LOADS
    ]


def report(name, records):
    def cells(server, graph):
        results = [summary(records, server, graph, load) for load in LOADS]
        single, crowd, *rest = results
        crowded = f"{crowd['rate']:,.0f} (p99 {crowd['p99']:.0f} ms)"
        return [f"{single['median']:.2f}", crowded, *(f"{r['rate']:,.0f}" for r in rest)]

    peers = [peer.name for peer in PEERS if any(r["server"] == peer.name for r in records)]
    rows = [["**npga**", *cells("npga", "int8")]]
    rows += [[f"{peer}, {graph}", *cells(peer, graph)] for graph in GRAPHS for peer in peers]
    rows += [
        [f"**Over the best peer on {g}**", *(f"**{r:.2f}x**" for r in ratios(records, g))]
        for g in GRAPHS
    ]
    print_table([name, *LOADS], rows)
    ours = summary(records, "npga", "int8", ARRAYS)["rate"]
    for server, graph in (("bare", "int8"), ("npga on float32", "float32")):
        rate = summary(records, server, graph, ARRAYS)["rate"]
        print(f"Arrays, {server}: {rate:,.0f} images/s; npga is {ours / rate:.2f}x that.")
    print(f"Failed requests: {sum(r.get('failed', 0) for r in records)}\n")


def chart(results, path):
    from matplotlib.figure import Figure

    figure = Figure((10, 3.4), layout="constrained")
    panels = figure.subplots(1, len(results), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (name, records) in zip(panels, results.items(), strict=True):
        for shift, graph, colour in ((-0.19, "float32", "#2f6fde"), (0.19, "int8", "#a9c3f0")):
            bars = panel.barh(
                np.arange(len(LOADS)) + shift,
                ratios(records, graph),
                0.36,
                color=colour,
                label=f"best peer on {graph}",
            )
            panel.bar_label(bars, fmt="%.2fx", padding=2, fontsize=8)
        panel.axvline(1, color="#555", linewidth=0.8, zorder=0)
        panel.set(title=name, xlabel="npga's speed over the peer's", xmargin=0.12)
        panel.set_yticks(range(len(LOADS)), [load.partition(":")[0] for load in LOADS])
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    figure.savefig(path, dpi=100)


def main(folders, peers=PEERS, seconds=2):
    WORK.mkdir(exist_ok=True)
    for peer in peers:
        peer.install()
    results = {}
    for folder in folders:
        name = npga.load(folder).name
        results[name] = list(compare(folder, peers, seconds))
        report(name, results[name])
        (WORK / "serving.json").write_text(json.dumps(results))
    chart(results, WORK / "serving.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--peers", nargs="+", default=[peer.name for peer in PEERS])
    parser.add_argument("--seconds", type=int, default=2)
    options = parser.parse_args()
    main(options.folders, [peer for peer in PEERS if peer.name in options.peers], options.seconds)
