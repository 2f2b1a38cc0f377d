"""python -m benchmarks.suite DATA [SET]... [--development] [--seeds 0 1 2] [-- OPTION...]

It trains and evaluates through the real commands. OPTIONs go to `npga train`. Decide on a change
of defaults with --development, which reads no test split.
"""

import argparse
import io
import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import npga
from benchmarks.harness import WORK, print_table
from benchmarks.suite.baselines import baseline_error
from benchmarks.suite.sets import SETS
from npga.cli import app


def command(*words):
    with redirect_stdout(io.StringIO()) as output:
        app(list(map(str, words)), standalone_mode=False)
    return output.getvalue().strip()


def measure(name, rows, train, test, options):
    """The error, the error that npga expected, the seconds to train, and a sample's ms."""
    store = ["--models", WORK / "suite/models"]
    with tempfile.TemporaryDirectory() as folder:
        data, scored = (
            rows.save(train, Path(folder, "train")),
            rows.save(test, Path(folder, "test")),
        )
        start = time.perf_counter()
        reference = command("train", data, "--name", name, *SETS[name].options, *options, *store)
        seconds = time.perf_counter() - start
        found = json.loads(command("evaluate", reference, scored, "--json", *store))
    manifest = npga.load(reference, models=store[1]).manifest
    return error_in(found), error_in(manifest.metrics), seconds, manifest.cost.ms


def error_in(figures):
    return 1 - figures["accuracy"] if "accuracy" in figures else figures["mean_absolute_error"]


def cached_baseline(name, rows, divisions, development):
    path = WORK / f"suite/{name}{'-development' * development}.json"
    if not path.exists():
        path.write_text(json.dumps(baseline_error(name, SETS[name], rows, divisions)))
    return json.loads(path.read_text())


def results(given, options):
    """A row of the table for each set, and then the geometric mean."""
    ratios = []
    for name in given.sets or SETS:
        rows = SETS[name].load(given.data)
        divisions = list(SETS[name].divisions(rows, given.development))
        baseline = cached_baseline(name, rows, divisions, given.development)
        runs = np.array([
            [measure(name, rows, *division, ["--seed", seed, *options]) for division in divisions]
            for seed in given.seeds
        ])  # fmt: skip
        error, expected, seconds, cost = runs.mean(axis=(0, 1))
        one_mistake = 1 / len(divisions[0][1])
        ratios.append(max(error, one_mistake) / max(baseline, one_mistake))
        form = ".4g" if SETS[name].is_number else ".2%"
        by_seed = ", ".join(f"{each:{form}}" for each in runs[..., 0].mean(axis=1))
        yield (
            name,
            f"{error:{form}}" + f" ({by_seed})" * (len(runs) > 1),
            f"{expected:{form}}",
            f"{baseline:{form}}",
            f"{ratios[-1]:.2f}",
            f"{seconds:.0f}",
            f"{cost:.3g}",
        )
    yield "Geometric mean", "", "", "", f"{geometric_mean(ratios):.2f}", "", ""


def main():
    end = [*sys.argv, "--"].index("--")
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", choices=SETS)
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    (WORK / "suite").mkdir(parents=True, exist_ok=True)
    header = ["Set", "Error", "Expected", "Baseline", "Ratio", "Seconds to train", "ms a sample"]
    print_table(header, results(parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]))


if __name__ == "__main__":
    main()
