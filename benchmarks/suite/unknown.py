"""python -m benchmarks.suite.unknown DATA [-- OPTION...]

Novelty, search and the protected part of the code, on the suite's test splits of photographs.
"""

import copy
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

import npga
from benchmarks.harness import WORK, print_table
from benchmarks.suite.__main__ import command
from benchmarks.suite.sets import SETS

OWN, STRANGERS = 300, 100
SHARED = ("elephant", "person")
"""The subjects of pacs that the model of half of caltech101 has learned too."""


class Trial:
    """A model of those training rows of a set whose label is `kept`."""

    def __init__(self, root, name, options, kept=lambda labels: np.ones(len(labels), bool)):
        self.name, chosen = name, SETS[name]
        rows = chosen.load(root)
        self.images, self.labels = rows.images, rows.table[chosen.label].to_numpy()
        self.seen = kept(self.labels)
        train, self.test = next(chosen.divisions(rows, development=False))
        self.train, store = train[self.seen[train]], WORK / "suite/models"
        with tempfile.TemporaryDirectory() as folder:
            data = rows.save(self.train, Path(folder, "train"))
            words = [data, "--name", "unknown", *chosen.options, *options, "--models", store]
            self.model = npga.load(command("train", *words), models=store)

    @cached_property
    def answers(self):
        return self.model.classify(list(self.images[self.test]))

    def thinned(self):
        self.test = self.test[:: len(self.test) // OWN]
        return self

    def without(self, labels):
        rest = copy.copy(self)
        rest.name, rest.test = "the rest of it", self.test[~np.isin(self.labels[self.test], labels)]
        return rest

    def area(self):
        return roc_auc_score(~self.seen[self.test], [each["novelty"] for each in self.answers])

    def nearest_is_alike(self):
        unseen = self.test[~self.seen[self.test]]
        codes = normalize(self.model.encode(list(self.images[unseen])))
        nearest = (codes @ codes.T - 2 * np.eye(len(codes))).argmax(axis=1)
        return np.mean(self.labels[unseen][nearest] == self.labels[unseen])

    def error_on_label_part(self):
        part = self.model.manifest.label.name
        train, test = (
            self.model.encode(list(self.images[rows]), part=part)
            for rows in (self.train, self.test)
        )
        fitted = LogisticRegression(max_iter=1000).fit(train, self.labels[self.train])
        return 1 - fitted.score(test, self.labels[self.test])

    def familiarity(self, others):
        """The shares called known, and how far a senseless frame's probability exceeds a prior."""
        own = [
            a["known"] for a, seen in zip(self.answers, self.seen[self.test], strict=True) if seen
        ]
        strange = [
            np.mean([answer["known"] for answer in self.model.classify(list(images))])
            for images in (o.images[o.test[:: len(o.test) // STRANGERS]] for o in others)
        ]
        random, shape = np.random.default_rng(0), (8, *self.model.spec.shape)
        blanks = np.linspace(0, 255, 8)[:, None, None, None] + np.zeros(shape)
        frames = np.concatenate([random.integers(0, 256, shape), blanks]).astype(np.uint8)
        senseless, excess = sum(a["known"] for a in self.model.classify(frames)), ""
        if classes := self.model.manifest.classes:
            shares = [np.mean(self.labels[self.train].astype(str) == name) for name in classes]
            excess = f"{(self.model.probabilities(frames) - shares).max():.2f}"
        named = (f"{o.name} {share:.0%}" for o, share in zip(others, strange, strict=True))
        return self.name, f"{np.mean(own):.1%}", ", ".join(named), f"{senseless} of 16", excess


def every_other_class(labels):
    return np.isin(labels, np.unique(labels)[::2])


def main():
    root, options = Path(sys.argv[1]), sys.argv[3:]
    half = Trial(root, "caltech101", options, every_other_class)
    sound = Trial(root, "elpv", [*options, "--one-class"], lambda labels: labels == "sound")
    protected = Trial(root, "pacs-confounded", options)
    figures = [
        ("Half of caltech101's classes unseen: area under the ROC curve", f"{half.area():.3f}"),
        ("Among those, the nearest image is of the same class", f"{half.nearest_is_alike():.1%}"),
        ("elpv, trained on sound cells: area under the ROC curve", f"{sound.area():.3f}"),
        (
            "pacs-confounded: logistic regression on the label's part errs",
            f"{protected.error_on_label_part():.1%}",
        ),
    ]
    print_table(["Test", "Result"], figures)
    pacs, elpv = (Trial(root, name, options).thinned() for name in ("pacs", "elpv"))
    shown = [
        (half, [pacs, pacs.without(SHARED), elpv]),
        (sound, [half, pacs]),
        (pacs, [half, elpv]),
        (elpv, [half, pacs]),
    ]
    header = ["Model", "Own kind known", "Others known", "Noise and blanks known", "Over its share"]
    print_table(header, (trial.familiarity(others) for trial, others in shown))


if __name__ == "__main__":
    main()
