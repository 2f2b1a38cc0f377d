"""Error against photographs a second: python -m benchmarks.frontier RATES.json PLOT.png ERROR...

The rates are those that benchmarks.photographs saved. There is an ERROR for each of its models: the
setting's error over that of DINOv2-small with logistic regression, from benchmarks.suite.
"""

import json
import sys
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.photographs import OWN_INT8

OURS, THEIRS = "tab:blue", "0.4"


def plot(results, errors, file):
    ours, peers = (
        {title: max(rates.values()) for title, rates in results[side].items()}
        for side in ("npga", "peers")
    )
    figure, axes = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
    annotate = partial(axes.annotate, textcoords="offset points")
    axes.plot(list(ours.values()), errors, "o-", color=OURS, label="npga")
    for (title, rate), error in zip(ours.items(), errors, strict=True):
        annotate(title, (rate, error), (6, -11), color=OURS, size=9)
    axes.plot([], [], "s", color=THEIRS, markersize=5, label="DINOv2-small, logistic regression")
    for height, title in enumerate(sorted(peers, key=peers.get, reverse=True), 1):
        fill = "white" if title == OWN_INT8 else THEIRS  # Its error is not measured.
        axes.plot(peers[title], 1, "s", color=THEIRS, markerfacecolor=fill, markersize=5)
        line = {"arrowstyle": "-", "color": "0.75", "relpos": (0, 0), "shrinkA": 0}
        annotate(title, (peers[title], 1), (0, 11 * height), color=THEIRS, size=8, arrowprops=line)
    axes.axhline(1, color="0.85", linewidth=0.8, zorder=0)
    axes.set(xscale="log", xlabel=f"Photographs a second, over HTTP on {results['cores']} cores")
    axes.set(ylabel="Error, relative to DINOv2-small")
    axes.margins(0.15, 0.3)
    axes.set_ylim(top=max(1.3, axes.get_ylim()[1]))
    axes.xaxis.set_major_locator(plt.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set(major_formatter="{x:g}", minor_formatter=plt.NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", fontsize=9)
    figure.savefig(file, dpi=120)


if __name__ == "__main__":
    rates, file, *errors = sys.argv[1:]
    plot(json.loads(Path(rates).read_text()), list(map(float, errors)), file)
