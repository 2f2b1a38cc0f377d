"""python -m benchmarks.guidance DATA SET... [--steps 800] [--seeds 0 1]

The label's GP beside variants of it and its rivals, on the conv encoder for images and the dense
one for tables. Each cell is the error and the Brier score, out of fold on a set's training rows.
"""

import argparse
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from torch.nn import functional

from benchmarks.harness import print_table
from benchmarks.suite.sets import SETS
from npga.datasets import open_data
from npga.inputs.sources import Columns
from npga.machine import keep_freed_memory
from npga.training.config import Config
from npga.training.data.loading import load_dataset
from npga.training.encoders.base import at_most_side
from npga.training.fit.minibatches import Minibatches
from npga.training.guidance import embed
from npga.training.method import kernels, objective
from npga.training.method.gp import gp_loss
from npga.training.run.context import Context
from npga.training.selection.candidates import complete
from npga.training.selection.folds import fit_fold
from npga.training.selection.plan import make_plan
from npga.training.selection.scores import score

SIDE, SCORED_ROWS = 48, 5000
DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


def outputs(head, labels):
    return embed(head.observed.encode(labels), None, None)


def identity(rows):
    return torch.eye(len(rows), device=rows.device)


def leave_one_out(head, codes, labels):
    covariance = head.gp.kernel(head.gp.project(codes).double())
    precision = (covariance + head.gp.noise * identity(codes)).inverse()
    misfit = (precision @ outputs(head, labels).double()).square().mean(dim=1)
    return (misfit / precision.diagonal() - precision.diagonal().log()).sum().float()


def unit_length(head, codes, labels):
    latent = functional.normalize(head.gp.project(codes)) * 2**0.5
    return gp_loss(latent, outputs(head, labels), lambda z: kernels.rbf(z) / 2, head.gp.noise)


def learned_noise(head, codes, labels):
    """The parametric map is idle, so its bias holds the logarithm."""
    noise = head.gp.noise * (5 * head.parametric.bias[0]).exp() * identity(codes)
    latent = head.gp.project(codes)
    return gp_loss(latent, outputs(head, labels), lambda z: head.gp.kernel(z) + noise, 1e-3)


def contrastive(_head, codes, labels):
    """Khosla and others (2020), with no projection."""
    unit, own = functional.normalize(codes - codes.mean(dim=0)), identity(codes)
    alike = (labels[:, None] == labels) * (1 - own)
    logs = (unit @ unit.T / 0.1 - 1e9 * own).log_softmax(dim=1)
    return -((logs * alike).sum(dim=1) / alike.sum(dim=1).clamp(min=1)).sum()


def cross_entropy(head, codes, labels):
    return head.observed.parametric_loss(head.parametric(codes), labels)


def with_loss(loss):
    def forward(head, codes, values, usual=objective.Head.forward):
        if head.part.start:
            return usual(head, codes, values)
        with torch.autocast(codes.device.type, enabled=False):
            return loss(head, codes[:, head.part].float(), values)

    return patch.object(objective.Head, "forward", forward)


def two_views():
    def halved(batches, step, usual=Minibatches.__getitem__):
        return tuple(torch.cat([each[: len(each) // 2]] * 2) for each in usual(batches, step))

    return patch.object(Minibatches, "__getitem__", halved)


VARIANTS = {
    "GP": nullcontext,
    "GP, leave-one-out likelihood": partial(with_loss, leave_one_out),
    "GP, two views of each sample": two_views,
    "GP, unit-length latent points": partial(with_loss, unit_length),
    "GP, learned noise": partial(with_loss, learned_noise),
    "Supervised contrastive": partial(with_loss, contrastive),
    "Cross-entropy": partial(with_loss, cross_entropy),
}


def measure(data, variant, seed, steps):
    context, own = Context(data, seed, DEVICE), {"encoder": "dense", "content": True}
    if data.spec.kind == "images":
        own |= {"encoder": "conv", "steps": steps, "size": at_most_side(data.spec, SIDE)}
    recipe, splits = complete(context, own, {}).recipe, make_plan(data, Config(seed=seed)).splits
    with VARIANTS[variant]():
        folds = [fit_fold(context, recipe, split, SCORED_ROWS, watch=False) for split in splits]
    found = score(folds, data.label)
    return found.error, found.loss


def training_rows(name, root, folder):
    chosen, rows = SETS[name], SETS[name].load(root)
    path = rows.save(next(chosen.divisions(rows, development=False))[0], Path(folder, name))
    columns = Columns(label=chosen.label, group=chosen.group, factors=chosen.factors)
    return load_dataset(open_data(str(path)), columns)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="+", choices=SETS)
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    given = parser.parse_args()
    keep_freed_memory(1024)

    def cell(data, variant):
        runs = [measure(data, variant, seed, given.steps) for seed in given.seeds]
        return "{:.2%}, {:.3f}".format(*np.mean(runs, axis=0))

    with TemporaryDirectory() as folder:
        sets = [training_rows(name, given.data, folder) for name in given.sets]
        rows = ([variant, *(cell(data, variant) for data in sets)] for variant in VARIANTS)
        print_table(["Guidance", *given.sets], rows)


if __name__ == "__main__":
    main()
