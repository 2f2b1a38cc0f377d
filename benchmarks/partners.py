"""How far to trust a rehearsal's mix of partners: python -m benchmarks.partners DATA SET...

It reads no test split. Each member is fitted on five folds of the training rows, briefly and at
full length. The brief fits of four folds choose a mix, as they would in a run, and the fifth
fold's full-length fits are scored under it. Every pair of members is a case, and so are all three.

The rule: take the margin with the lowest Brier score over all the rows of the table, but the
ordinary 10% if that is within a hundredth of it. Then the small NORB recipe takes the rehearsal
with the lower score for its three members. Finished fits are kept in benchmarks/work.
"""

import argparse
import pickle
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.baselines import load
from benchmarks.harness import ROOT, WORK, print_table
from npga.machine import keep_freed_memory
from npga.training.ensemble import blend
from npga.training.loop import Context
from npga.training.pipeline import train
from npga.training.plan import make_plan
from npga.training.recipe import read_config
from npga.training.splits import at_most
from npga.training.targets.base import Observed
from npga.training.validation import Predictions, Verdict, fit_fold, for_longer_fit, judge

MARGINS = (0, 0.1, 0.25, 0.5, 1)
"""No mix saves all of the loss, so the last is always equal."""
SMALLER = {
    "recipe": {"steps": 1500},
    "partners": [
        {"encoder": "finetuned", "depth": 3, "size": 64, "batch": 48, "steps": 400},
        {"encoder": "pretrained", "size": 112, "steps": 1000},
    ],
}
SETS = {"small-norb": {}, "eth80": SMALLER, "fashion-mnist": SMALLER}
FASHION_ROWS = 5000


@dataclass(frozen=True)
class Member:
    """What one encoder said after one kind of rehearsal."""

    verdict: Verdict
    full: list[Predictions]
    """For each fold, what the full-length fit said through that verdict's readout."""


def fit_members(root, name, seed):
    """For each kind of rehearsal, the three members."""
    record = WORK / f"partners-{name}-{seed}.pickle"
    if not record.exists():
        data = load(root, name, "train")
        data = some_rows(data, FASHION_ROWS) if name == "fashion-mnist" else data
        changes = SETS[name] | {"seed": seed, "folds": 5, "rehearsal": 100}
        config = read_config(ROOT / "configs/small-norb.toml", changes)
        with patch("npga.training.pipeline._refit", lambda _context, chosen: chosen.folds[0]):
            members = train(Context(data, seed), config).members
        splits = make_plan(data, config).splits
        record.write_bytes(pickle.dumps([lengthen(member, splits) for member in members]))
    members = pickle.loads(record.read_bytes())
    return {kind: [member[kind] for member in members] for kind in members[0]}


def some_rows(data, count):
    rows = at_most(np.arange(len(data)), count)
    label = Observed(data.label.target, data.label.values[rows])
    return replace(data, label=label, samples=lambda spec: data.samples(spec)[rows])


def lengthen(trained, splits):
    label, recipe = trained.context.data.label, trained.chosen.recipe.changed({"patience": 0})

    def folds(steps, rows):
        shortened = recipe.changed({"steps": steps})
        return [fit_fold(trained.context, shortened, split, rows) for split in splits]

    def predict(verdict, fold):
        rows = fold.rows.held_out
        readout = verdict.readout(fold.space, label.values[fold.rows.train])
        predicted = readout(fold.held_codes).softmax(dim=1)
        return Predictions(label.target, rows, label.values[rows], predicted)

    tenth, full = folds(recipe.steps // 10, 2000), folds(recipe.steps, 5000)
    verdicts = {
        "100 steps": trained.verdicts[0],
        "a tenth of the steps": for_longer_fit(judge(tenth, label), tenth, label),
    }
    return {kind: Member(v, [predict(v, fold) for fold in full]) for kind, v in verdicts.items()}


def score(members, margin):
    """The Brier score and the error of the full-length fits, as means over the folds."""
    scores = []
    for full in zip(*(member.full for member in members), strict=True):
        others = np.setdiff1d(members[0].verdict.rows, full[0].rows)
        shares, _ = blend([member.verdict.of(others) for member in members], margin)
        logits = torch.stack([said.logits for said in full], dim=2) @ torch.tensor(shares)
        mixed = replace(full[0], predicted=logits.softmax(dim=1))
        scores.append((mixed.loss, mixed.error))
    return np.mean(scores, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="+", choices=SETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options, rows, losses = parser.parse_args(), [], []
    keep_freed_memory(1024)
    WORK.mkdir(exist_ok=True)
    for name in options.sets:
        runs = [fit_members(options.data, name, seed) for seed in options.seeds]
        for kind in runs[0]:
            for size in (2, 3):
                cases = [case for run in runs for case in combinations(run[kind], size)]
                means = [np.mean([score(case, m) for case in cases], axis=0) for m in MARGINS]
                rows.append([name, kind, size, *(f"{b:.4f} ({e:.2%})" for b, e in means)])
                losses.append([loss for loss, _ in means])
    overall = (f"{geometric_mean(column):.4f}" for column in zip(*losses, strict=True))
    rows.append(["Geometric mean", "", "", *overall])
    print_table(["Set", "Rehearsal", "Members", *(f"Margin {m:.0%}" for m in MARGINS)], rows)


if __name__ == "__main__":
    main()
