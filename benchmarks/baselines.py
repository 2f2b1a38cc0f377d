"""Other features on the same splits: python -m benchmarks.baselines DATA SET [--labels 0.1]

Every method's features get a logistic readout, and the same held-out rows choose its settings.
The three networks share an encoder, an augmentation and a number of steps, and each gets its
learning rate from the same short trials. As in npga, the readout after such a trial is fitted by
least squares unless that is clearly worse.
"""

import argparse
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from pytorch_metric_learning.losses import SupConLoss
from sklearn.decomposition import PCA
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from benchmarks.harness import print_table
from npga.datasets import open_data
from npga.inputs.sources import Columns
from npga.machine import keep_freed_memory
from npga.training.backbones.frozen import Backbone
from npga.training.backbones.trunk import Trunk
from npga.training.backbones.weights import fetch
from npga.training.data.dataset import Dataset
from npga.training.data.loading import load_dataset
from npga.training.data.rows import Split, at_most
from npga.training.run.context import Context
from npga.training.run.ranks import joined
from npga.training.selection.candidates import candidates
from npga.training.selection.folds import Fold, fit_fold
from npga.training.selection.scores import for_longer_fit, score
from npga.training.selection.splits import make_splits

LEARNING_RATES = (2e-3, 6e-3, 2e-2)
COMPONENTS = (32, 128, 512)
NCA_SPREADS = (1, 3, 10)
"""The rows' distance from their mean. It sets how many neighbours NCA starts by heeding."""
SMALL_SET = 5000
LABEL_ONLY = {"alpha": 1, "factors": {"weight": 0}}
METHODS = ("raw", "pca", "nca", "dinov2", "cross_entropy", "contrastive", "conv_npga")


class Contrastive(torch.nn.Module):
    """The supervised contrastive loss, in the place of a GP head."""

    def __init__(self, units, generator, **_gp_settings):
        super().__init__()
        self.projection = torch.nn.Parameter(
            torch.randn(64, units, generator=generator) / units**0.5
        )
        self.loss = SupConLoss(temperature=0.1)

    def forward(self, codes, one_hot):
        known = ~one_hot[:, 0].isnan()
        projected = codes[known].float() @ self.projection.T
        return self.loss(projected, one_hot[known].argmax(dim=1)) * known.sum()


def load(root, name, split):
    if name == "eth80":
        return load_dataset(
            open_data(str(root / name / f"{split}.csv")), Columns(label="category", group="object")
        )
    return load_dataset(open_data(name, split, root / name), Columns())


@dataclass
class Comparison:
    """Each public method gives the test error of one kind of features."""

    context: Context
    test: Dataset
    splits: list[Split]

    def raw(self):
        return self._error([self._pixels], lambda pixels, _split: pixels)

    def pca(self):
        return self._error(COMPONENTS, lambda count, _split: self._leading(count))

    def nca(self):
        label = self.context.data.label

        def features(settings, split):
            count, spread = settings
            inputs = self._leading(128)
            inputs = [x * (spread / np.linalg.norm(inputs[0].std(axis=0))) for x in inputs]
            rows = at_most(split.train[label.known[split.train]], 3000)
            model = NeighborhoodComponentsAnalysis(count, init="identity", max_iter=30)
            model.fit(inputs[0][rows], label.values[rows])
            return [model.transform(x) for x in inputs]

        return self._error(product(COMPONENTS[:2], NCA_SPREADS), features)

    def dinov2(self):
        data = self.context.data

        @cache
        def frozen(side):
            enlarged = data.spec.model_copy(update={"height": side, "width": side})
            trunk = Trunk(fetch("facebook/dinov2-small"), side)
            backbone = Backbone(trunk, enlarged).to(self.context.device)
            return [backbone.features(d.samples(enlarged)) for d in (data, self.test)]

        sides = [112] if len(data) > SMALL_SET else [112, 224]
        return self._error(sides, lambda side, _split: frozen(side))

    def cross_entropy(self):
        return self._network_error(LABEL_ONLY | {"beta": 0})

    def contrastive(self):
        with patch("npga.training.method.objective.GPGuidance", Contrastive):
            return self._network_error(LABEL_ONLY)

    def conv_npga(self):
        return self._network_error({})

    @cached_property
    def _pixels(self):
        sides = (self.context.data, self.test)
        return [side.thumbnails.reshape(len(side), -1) / np.float32(255) for side in sides]

    @cached_property
    def _components(self):
        pca = PCA(max(COMPONENTS), random_state=self.context.seed).fit(self._pixels[0])
        return [pca.transform(x) for x in self._pixels]

    def _leading(self, count):
        return [x[:, :count] for x in self._components]

    def _error(self, choices, features):
        """`features(settings, split)` gives those of all the training rows and the test rows."""
        data, device = self.context.data, self.context.device

        def fold(settings, split):
            x, test_x = (torch.as_tensor(x).float().to(device) for x in features(settings, split))
            return Fold(None, None, split, None, x[split.train], x[split.held_out]), test_x

        def trial(settings):
            return settings, score([fold(settings, split)[0] for split in self.splits], data.label)

        settings, scored = min(map(trial, choices), key=lambda tried: tried[1].loss)
        final, test_x = fold(settings, Split.everything(data))
        return self._score(scored.readout(final), test_x)

    def _network_error(self, changes):
        context, label = self.context, self.context.data.label
        [conv] = candidates(context, {"encoder": "conv"}, search=False)
        recipe = conv.within(context, 300).recipe.changed({"patience": 0}, changes)

        def trial(rate):
            short = recipe.changed({"learning_rate": rate, "steps": recipe.steps // 10})
            folds = [fit_fold(context, short, split, 4000) for split in self.splits]
            return rate, score(folds, label), folds

        rate, scored, folds = min(map(trial, LEARNING_RATES), key=lambda tried: tried[1].loss)
        everything = Split.everything(context.data)
        final = fit_fold(context, recipe.changed({"learning_rate": rate}), everything)
        encoder = final.network.encoder
        codes = encoder.encode(self.test.samples(encoder.served_spec(context, recipe)))
        return self._score(for_longer_fit(scored, folds).readout(final), codes)

    def _score(self, readout, codes):
        return self.test.label.errors(readout(codes).cpu(), self.test.label.values).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("set", choices=["eth80", "fashion-mnist", "small-norb"])
    parser.add_argument(
        "--labels", type=float, default=1, help="the share of rows that keep theirs"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options = parser.parse_args()
    keep_freed_memory(1024)
    data, test = (load(options.data, options.set, split) for split in ("train", "test"))
    kept = np.random.default_rng(options.seed).random(len(data)) < options.labels
    data = replace(
        data, label=replace(data.label, values=np.where(kept, data.label.values, np.nan))
    )
    splits = make_splits(data, 0.2, 1 if len(data) > SMALL_SET else 2, options.seed)

    with joined("auto") as device:
        comparison = Comparison(Context(data, options.seed, device), test, splits)
        rows = ((name, f"{getattr(comparison, name)():.2%}") for name in options.methods)
        print_table([f"{options.set}, {options.labels:.0%} of the labels", "Test error"], rows)


if __name__ == "__main__":
    main()
