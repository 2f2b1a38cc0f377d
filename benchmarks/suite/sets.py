"""The suite's data sets, and how each is divided into rows to train on and rows to score."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.model_selection import StratifiedGroupKFold, train_test_split

from npga.datasets import open_data

DEVELOPMENT_FOLDS = 5


@dataclass(frozen=True)
class Rows:
    """A whole data set. Its samples are `pixels`, or the files in `image`, or the other columns."""

    table: pd.DataFrame
    pixels: np.ndarray | None = None
    training: int | None = None
    """How many of the first rows are the published training split, if there is one."""
    spare: int = 0
    """How many rows after those are neither trained on nor of the test split."""

    @property
    def images(self):
        return self.table["image"].to_numpy() if "image" in self.table else self.pixels

    def save(self, rows, stem):
        table = self.table.iloc[rows]
        if self.pixels is None:
            table.to_parquet(path := stem.with_suffix(".parquet"), index=False)
        else:
            columns = {name: np.array(column.tolist()) for name, column in table.items()}
            np.savez(path := stem.with_suffix(".npz"), x=self.pixels[rows], **columns)
        return path


@dataclass(frozen=True)
class Set:
    load: Callable[[Path], Rows]
    label: str = "label"
    factors: tuple[str, ...] = ()
    group: str | None = None
    repeats: int = 1
    """Draws of the rows, where there is no published split or `most` thins it."""
    folds: int = 1
    """How many folds take a turn in development."""
    most: int | None = None
    """Train on only this many rows."""
    is_number: bool = False
    is_confounded: bool = False
    """Whether the first factor tracks the label in training, and not in the test split."""

    @property
    def options(self):
        group = ["--group", self.group] if self.group else []
        return ["--label", self.label, *group, *(f"--factor={name}" for name in self.factors)]

    def divisions(self, rows, development):
        """Pairs of training rows and scored rows. In development, both are training rows."""
        for repeat in range(self.repeats):
            everything, labels = np.arange(len(rows.table)), rows.table[self.label]
            if rows.training:
                train, spare, test = np.split(everything, np.cumsum([rows.training, rows.spare]))
            else:
                strata = None if self.is_number else labels
                train, test = train_test_split(
                    everything, test_size=0.5, stratify=strata, random_state=repeat
                )
            if self.most:
                train, rest = np.split(
                    np.random.default_rng(repeat).permutation(train), [self.most]
                )
                yield np.sort(train), np.sort(rest) if development else test
            elif development and self.is_confounded:
                kept, held = (train, spare) if len(spare) else self.split(rows, train)[0]
                yield kept, self._evened(rows, held)
            elif development:
                folds = self.split(rows, train)[: self.folds]
                yield from ((train[kept], train[held]) for kept, held in folds)
            else:
                yield np.sort(train), np.sort(test)

    def split(self, rows, train):
        """Folds of `train`, as positions in it, that keep groups whole."""
        table = rows.table.iloc[train]
        folds = StratifiedGroupKFold(DEVELOPMENT_FOLDS, shuffle=True, random_state=0)
        strata = np.zeros(len(train)) if self.is_number else table[self.label]
        return list(folds.split(train, strata, table.get(self.group, train)))

    def _evened(self, rows, held):
        """No pair of a label and a factor's value has more rows than the median pair."""
        cells = rows.table.iloc[held].groupby([self.label, self.factors[0].partition(":")[0]])
        return held[cells.cumcount().to_numpy() < max(1, cells.size().median())]


def published(name, root, named=False, suffix=".csv"):
    """One of npga's named sets, or a folder with a table or class folders for each split."""
    tables, arrays = [], []
    for split in ("train", "test"):
        path = root / name / f"{split}{suffix}"
        source = open_data(name, split, root / name) if named else open_data(str(path))
        chunks = list(source.chunks())
        table = pd.concat(chunk.table.to_pandas() for chunk in chunks)
        if "image" in table:
            table["image"] = [str(source.base.resolve() / file) for file in table["image"]]
        tables.append(table)
        arrays += [chunk.array for chunk in chunks if chunk.array is not None]
    pixels = np.concatenate(arrays) if arrays else None
    if pixels is not None and pixels.ndim == 3:
        pixels = pixels[..., None]
    return Rows(pd.concat(tables, ignore_index=True), pixels, len(tables[0]))


def confounded_pacs(root):
    rows = published("pacs", root)
    chosen = pd.read_csv(root / "pacs/confounded.csv")["image"]
    kept = rows.table["image"].isin([str((root / "pacs").resolve() / file) for file in chosen])
    table = pd.concat([rows.table[kept], rows.table[~kept]], ignore_index=True)
    return Rows(table, training=len(chosen), spare=rows.training - len(chosen))


def table(name, root, without=()):
    return Rows(pd.read_csv(root / f"tables/{name}.csv").drop(columns=list(without)))


def oil_flow(root):
    tables = [pd.read_csv(root / f"oil-flow/{split}.csv") for split in ("train", "test")]
    return Rows(pd.concat(tables, ignore_index=True), training=len(tables[0]))


def digits(_root):
    bunch = datasets.load_digits()
    pixels = (bunch.images * 255 / 16).round().astype(np.uint8)
    return Rows(pd.DataFrame({"label": bunch.target}), pixels[..., None])


def bundled(load, _root):
    return Rows(load(as_frame=True).frame.rename(columns={"target": "label"}))


SETS = {
    "small-norb": Set(
        partial(published, "small-norb", named=True),
        "category",
        ("elevation:continuous", "azimuth:periodic=360", "lighting:discrete"),
        "instance",
    ),
    "fashion-mnist": Set(partial(published, "fashion-mnist", named=True)),
    "eth80": Set(partial(published, "eth80"), "category", group="object", folds=2),
    "caltech101": Set(partial(published, "caltech101", suffix="")),
    "pacs": Set(partial(published, "pacs"), "category"),
    "elpv": Set(partial(published, "elpv"), "state", group="block"),
    "digits": Set(digits, repeats=3),
    "oil-flow": Set(oil_flow, "phase", repeats=20, most=100),
    "wine": Set(partial(bundled, datasets.load_wine), repeats=5, folds=2),
    "breast-cancer": Set(partial(bundled, datasets.load_breast_cancer), repeats=5, folds=2),
    "penguins": Set(partial(table, "penguins"), "species", repeats=5, folds=2),
    "titanic": Set(partial(table, "titanic", without=["alive"]), "survived", repeats=5, folds=2),
    "cars": Set(partial(table, "mpg"), "mpg", repeats=5, folds=2, is_number=True),
    "diamonds": Set(partial(table, "diamonds"), "price", is_number=True),
    "pacs-confounded": Set(confounded_pacs, "category", ("style",), is_confounded=True),
    "tinted": Set(
        partial(published, "tinted", suffix=".npz"), factors=("tint:discrete",), is_confounded=True
    ),
}
