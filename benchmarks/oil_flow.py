"""Oil flow from 100 training rows: python -m benchmarks.oil_flow errors|figure [--data-dir DIR]

`errors` runs the recipe and two rivals on 20 subsets. `figure` draws the paper's Figure 1.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import ROOT, WORK, print_table
from npga.datasets import open_data
from npga.inputs.sources import Columns
from npga.machine import cpu_count
from npga.sklearn import NPGAClassifier
from npga.training.config import Recipe, read_config
from npga.training.data.dataset import Dataset
from npga.training.data.loading import load_dataset
from npga.training.data.rows import Split
from npga.training.run.context import Context
from npga.training.selection.folds import fit_fold
from npga.training.selection.scores import score

REPEATS = 20


@cache
def load(split, data_dir):
    data = load_dataset(open_data("oil-flow", split, data_dir), Columns())
    return data, np.array(data.samples(data.spec)), data.label.values


def subset(seed):
    return np.sort(np.random.default_rng(seed).permutation(1000)[:100])


def errors(data_dir):
    (_, x, y), (_, test_x, test_y) = load("train", data_dir), load("test", data_dir)
    recipe = read_config(ROOT / "configs/oil-flow.toml")
    logistic = GridSearchCV(LogisticRegression(max_iter=2000), {"alpha": np.logspace(4, -4, 10)})
    quadratic = GridSearchCV(
        QuadraticDiscriminantAnalysis(tol=0), {"reg_param": np.logspace(-6, -1, 6)}
    )
    models = {
        "Logistic regression": lambda _seed: make_pipeline(StandardScaler(), logistic),
        "Quadratic discriminants": lambda _seed: make_pipeline(StandardScaler(), quadratic),
        "npga, `configs/oil-flow.toml`": lambda seed: NPGAClassifier(
            recipe=recipe.recipe, search=recipe.search, random_state=seed
        ),
    }
    rows = []
    for name, make in models.items():
        start = time.perf_counter()
        found = [
            1 - make(s).fit(x[subset(s)], y[subset(s)]).score(test_x, test_y)
            for s in range(REPEATS)
        ]
        seconds = (time.perf_counter() - start) / REPEATS
        rows.append(
            [
                name,
                f"{np.mean(found):.2%} ± {np.std(found, ddof=1) / REPEATS**0.5:.2%}",
                f"{seconds:.1f}",
            ]
        )
    print_table(["Model", "Test error ± standard error", "Seconds a fit"], rows)


def one_fit(data_dir, changes, seed):
    """The test error and latents. The validation split chooses the readout's penalty."""
    torch.set_num_threads(1)
    splits = [load(split, data_dir) for split in ("train", "validation", "test")]
    x, y = (np.concatenate([split[i] for split in splits]) for i in (1, 2))
    data = Dataset(splits[0][0].spec, lambda _spec: x, replace(splits[0][0].label, values=y))
    recipe = Recipe(patience=0).changed(
        read_config(ROOT / "configs/paper/oil-flow.toml").recipe, changes
    )
    fold = fit_fold(Context(data, seed), recipe, Split(subset(seed), np.arange(1000, 2000)))
    readout = score([fold], data.label).readout(fold)
    codes = fold.network.encoder.encode(x[2000:])
    gp = fold.network.data_gp if recipe.decoder == "gp" else fold.network.heads[0].gp
    return float((readout(codes).argmax(dim=1).numpy() != y[2000:]).mean()), gp.project(
        codes
    ).detach().numpy()


def figure(data_dir, points):
    shares = np.linspace(0, 1, points).tolist()
    cells = [{"alpha": a, "beta": b} for b in shares for a in shares]
    cells += [{"alpha": a, "label": {"kernel": "linear"}} for a in shares]
    with ProcessPoolExecutor(cpu_count()) as pool:
        runs = [pool.map(partial(one_fit, data_dir, cell), range(REPEATS)) for cell in cells]
        found = 100 * np.array([[error for error, _ in run] for run in runs]).reshape(
            -1, points, REPEATS
        )
    mean, spread = found.mean(axis=2), found.std(axis=2, ddof=1) / REPEATS**0.5

    drawing = Figure((12, 3.2), layout="constrained")
    grid, sections, *latents = drawing.subplots(1, 4)
    drawing.colorbar(
        grid.pcolormesh(shares, shares, mean[:-1], cmap="RdYlBu_r"), label="test error, %"
    )
    grid.set(xlabel="alpha", ylabel="beta", title="(a) The grid")
    lines = {"logistic (beta 0)": 0, "GP, RBF (beta 1)": -2, "GP, linear": -1}
    for name, row in lines.items():
        sections.errorbar(shares, mean[row], spread[row], label=name, capsize=2)
    sections.set(xlabel="alpha", ylabel="test error, %", title="(b) Cross-sections")
    sections.legend(frameon=False, fontsize=8)
    models = {"(c) NPGA": {}, "(d) Back-constrained GPLVM": {"alpha": 0, "decoder": "gp"}}
    for panel, (title, changes) in zip(latents, models.items(), strict=True):
        colours = [f"C{phase:.0f}" for phase in load("test", data_dir)[2]]
        panel.scatter(*one_fit(data_dir, changes, 0)[1].T, c=colours, s=4)
        panel.set(title=title, xticks=[], yticks=[])
    drawing.savefig(WORK / "oil-flow.png", dpi=100)
    rows = [
        [name, *(f"{m:.2f} ± {s:.2f}" for m, s in zip(mean[row], spread[row], strict=True))]
        for name, row in lines.items()
    ]
    print_table(["alpha", *(f"{share:.2g}" for share in shares)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["errors", "figure"])
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--points", type=int, default=11, help="on each axis of the grid")
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    errors(options.data_dir) if options.what == "errors" else figure(
        options.data_dir, options.points
    )
