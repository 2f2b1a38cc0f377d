"""Test errors, through the real commands: python -m benchmarks.accuracy DATA RUN... [--seeds 0 1 2]

DATA holds small-norb/, fashion-mnist/ and eth80/. `table-1` stands for all of the paper's rows.
A finished run is kept in benchmarks/work, and is not repeated.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import NPGA, ROOT, WORK, print_table

TABLE_1 = (
    "parametric-4", "gplvm", "sgplvm", "npga-4-linear", "autoencoder", "logistic-1", "npga-1-nn",
    "npga-1-linear", "npga-4-mix",
)  # fmt: skip
ETH_COLUMNS = ["--label", "category", "--group", "object"]
RUNS = {
    "norb-default": ("small-norb", []),
    "norb-recipe": ("small-norb", ["--config", ROOT / "configs/small-norb.toml"]),
    "fashion-default": ("fashion-mnist", []),
    "eth80-default": ("eth80", ETH_COLUMNS),
    "eth80-pretrained": ("eth80", [*ETH_COLUMNS, "--encoder", "pretrained"]),
    "eth80-finetuned": ("eth80", [*ETH_COLUMNS, "--encoder", "finetuned"]),
} | {
    name: ("small-norb", ["--config", ROOT / f"configs/paper/{name}.toml"])
    for name in (*TABLE_1, "npga-4-mix-conjugate")
}


def locate(root, data_set, split):
    """The command line's arguments for one split."""
    if data_set == "eth80":
        return [root / data_set / f"{split}.csv"]
    return [data_set, "--data-dir", root / data_set, "--split", split]


def run(root, name, seed):
    record = WORK / f"{name}-{seed}.json"
    if not record.exists():
        (data_set, options), store = RUNS[name], ["--models", WORK / "models"]
        train = [
            "train",
            *locate(root, data_set, "train"),
            *options,
            "--name",
            name,
            "--seed",
            str(seed),
        ]
        start = time.perf_counter()
        model = subprocess.check_output([*NPGA, *train, *store], text=True).strip()
        minutes = (time.perf_counter() - start) / 60
        test = ["evaluate", model, *locate(root, data_set, "test"), "--json"]
        result = json.loads(subprocess.check_output([*NPGA, *test, *store]))
        record.write_text(json.dumps(result | {"minutes": minutes}))
    return json.loads(record.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", nargs="+", choices=[*RUNS, "table-1"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options, rows = parser.parse_args(), []
    WORK.mkdir(exist_ok=True)
    for name in (n for given in options.runs for n in (TABLE_1 if given == "table-1" else [given])):
        results = [run(options.data, name, seed) for seed in options.seeds]
        errors = [1 - result["accuracy"] for result in results]
        rows.append([
            name,
            f"{np.mean(errors):.2%}",
            ", ".join(f"{error:.2%}" for error in errors),
            f"{1 - np.mean([result['confidence'] for result in results]):.2%}",
            ", ".join(sorted({result["precision"] for result in results})),
            f"{max(result['minutes'] for result in results):.1f}",
        ])  # fmt: skip
    print_table(["Run", "Error", "By seed", "Error it expects", "Graph", "Minutes"], rows)


if __name__ == "__main__":
    main()
