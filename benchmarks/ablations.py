"""What moves the dense model's error: python -m benchmarks.ablations [NAME...] [--data-dir DIR]

Each is one change to the paper's best row, judged on five folds of small NORB's training toys.
"""

import argparse
from pathlib import Path

from benchmarks.harness import ROOT, print_table
from npga.datasets import open_data
from npga.machine import keep_freed_memory
from npga.training.config import Recipe, read_config
from npga.training.data.loading import load_dataset
from npga.training.run.context import Context
from npga.training.run.ranks import joined
from npga.training.selection.folds import fit_fold
from npga.training.selection.scores import score
from npga.training.selection.splits import make_splits


def every_head(**settings):
    return {"label": settings, "factors": settings}


CHANGES = {
    "none": {},
    "untrained": {"steps": 0},
    "per-image": {"normalisation": "image"},
    "48-pixels": {"size": 48},
    "96-pixels": {"size": 96, "learning_rate": 0.001},
    "long-kernels": every_head(scale=0.2),
    "low-noise": every_head(noise=0.01),
    "alpha-0.05": {"alpha": 0.05},
    "shifts": {"shift": 0.04, "zoom": 0.2, "steps": 1500},
    "gradients": {"normalisation": "gradients", "size": 48},
}


def main(names, data_dir):
    keep_freed_memory(1024)
    config = read_config(ROOT / "configs/paper/npga-4-mix.toml")
    data = load_dataset(open_data("small-norb", "train", data_dir), config.columns)

    def error(context, name):
        recipe = Recipe(patience=0).changed(config.recipe, CHANGES[name])
        folds = [fit_fold(context, recipe, split) for split in make_splits(data, 0.2, 5, 0)]
        return f"{score(folds, data.label).error:.2%}"

    with joined("auto") as device:
        context = Context(data, device=device)
        print_table(["Change", "Out-of-fold error"], ([n, error(context, n)] for n in names))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CHANGES))
    parser.add_argument("--data-dir", type=Path)
    main(**vars(parser.parse_args()))
