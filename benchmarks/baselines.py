"""Other features on the same splits: python -m benchmarks.baselines DATA SET [--labels 0.1]

Every method's features get the same logistic readout, with its penalty chosen on the same
held-out rows. The three networks share an encoder, an augmentation and a number of steps, and
each gets its learning rate from the same short trials.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from pytorch_metric_learning.losses import SupConLoss
from sklearn.decomposition import PCA
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from benchmarks.harness import print_table
from npga.datasets import open_data
from npga.inputs.dataset import Observed, load_dataset
from npga.inputs.sources import Columns
from npga.machine import keep_freed_memory
from npga.training.defaults import starting_recipe
from npga.training.encoders.pretrained import Backbone
from npga.training.encoders.trunk import Trunk
from npga.training.loop import Context, fit
from npga.training.pipeline import train
from npga.training.ranks import joined
from npga.training.readouts import prediction_error
from npga.training.recipe import Config, Recipe
from npga.training.splits import Split, at_most, make_splits
from npga.training.validation import Fold, fit_fold, judge

LEARNING_RATES = (2e-3, 6e-3, 2e-2)


class Contrastive(torch.nn.Module):
    """The supervised contrastive loss, in the place of a GP head."""

    def __init__(self, units, generator, **_gp_settings):
        super().__init__()
        self.projection = torch.nn.Parameter(
            torch.randn(64, units, generator=generator) / units**0.5
        )
        self.loss = SupConLoss(temperature=0.1)

    def forward(self, codes, labels):
        known = ~labels.isnan()
        return (
            self.loss(codes[known].float() @ self.projection.T, labels[known].long()) * known.sum()
        )


def load(root, name, split):
    if name == "eth80":
        return load_dataset(
            open_data(str(root / name / f"{split}.csv")), Columns(label="category", group="object")
        )
    return load_dataset(open_data(name, split, root / name), Columns())


def test_error(context, test, splits, features):
    """`features(split)` gives the features of all the training rows, and of the test rows."""
    data = context.data

    def fold(split):
        x, test_x = (torch.as_tensor(part).float().to(context.device) for part in features(split))
        return Fold(None, None, None, split, x[split.train], x[split.held_out]), test_x

    verdict = judge([fold(split)[0] for split in splits], data.label)
    final, test_x = fold(Split.everything(data))
    logits = verdict.readout(final.space, data.label.values)(test_x)
    return prediction_error(data.label.target, logits, test.label.values)


def default_error(context, test):
    trained = train(context, Config(seed=context.seed))
    codes = trained.final.network.encoder.encode(test.samples(trained.spec))
    return prediction_error(test.label.target, trained.readouts[0](codes), test.label.values)


def network_features(context, test, splits, changes):
    recipe = starting_recipe("conv", context.data, {"patience": 0} | changes, 300)
    trials = [
        recipe.changed({"learning_rate": rate, "steps": recipe.steps // 10})
        for rate in LEARNING_RATES
    ]
    best = min(
        trials,
        key=lambda r: judge(
            [fit_fold(context, r, s, 4000) for s in splits], context.data.label
        ).losses.mean(),
    )

    def features(split):
        chosen = best if len(split.held_out) else best.changed({"steps": recipe.steps})
        encoder = fit(context, chosen, split)[0].encoder
        return [encoder.encode(data.samples(context.spec(recipe))) for data in (context.data, test)]

    return features


def methods(context, test, splits):
    data, seed = context.data, context.seed
    spec = context.spec(starting_recipe("linear", data, {}, 0))
    raw = [d.samples(spec).reshape(len(d), -1) / np.float32(255) for d in (data, test)]
    yield "Raw input", lambda _split: raw
    pca = PCA(128, random_state=seed).fit(raw[0])
    reduced = [pca.transform(x) for x in raw]
    yield "PCA, 128 components", lambda _split: reduced

    def nca(split):
        rows = at_most(split.train[data.label.known[split.train]], 3000)
        model = NeighborhoodComponentsAnalysis(32, max_iter=30, random_state=seed)
        model.fit(reduced[0][rows], data.label.values[rows])
        return [model.transform(x) for x in reduced]

    yield "NCA on them, 32 components", nca
    enlarged = data.spec.model_copy(update={"height": 112, "width": 112})
    trunk = Trunk(Recipe(backbone="facebook/dinov2-small", size=112))
    backbone = Backbone(trunk, enlarged).to(context.device)
    frozen = [backbone.features(d.samples(backbone.spec)) for d in (data, test)]
    yield "Frozen DINOv2-small", lambda _split: frozen
    label_only = {"alpha": 1, "factors": {"weight": 0}}
    yield "Conv, cross-entropy", network_features(context, test, splits, label_only | {"beta": 0})
    with patch("npga.training.objective.GPGuidance", Contrastive):
        yield "Conv, supervised contrastive", network_features(context, test, splits, label_only)
    yield "Conv, NPGA", network_features(context, test, splits, {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("set", choices=["eth80", "fashion-mnist", "small-norb"])
    parser.add_argument(
        "--labels", type=float, default=1, help="the share of rows that keep theirs"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ours", action="store_true", help="only npga's defaults")
    options = parser.parse_args()
    keep_freed_memory(1024)
    data, test = (load(options.data, options.set, split) for split in ("train", "test"))
    kept = np.random.default_rng(options.seed).random(len(data)) < options.labels
    data = replace(
        data, label=Observed(data.label.target, np.where(kept, data.label.values, np.nan))
    )
    splits = make_splits(data, 0.2, 1 if len(data) > 5000 else 2, options.seed)

    def rows(context):
        for name, features in () if options.ours else methods(context, test, splits):
            yield name, f"{test_error(context, test, splits, features):.2%}"
        yield "npga, defaults", f"{default_error(context, test):.2%}"

    with joined("auto") as device:
        title = f"{options.set}, {options.labels:.0%} of the labels"
        print_table([title, "Test error"], rows(Context(data, options.seed, device)))


if __name__ == "__main__":
    main()
