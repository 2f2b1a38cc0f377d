"""The rows that one fit trains on, and those that it holds out."""

from dataclasses import dataclass

import numpy as np

from npga.inputs.spec import Array
from npga.training.data.dataset import Dataset


@dataclass(frozen=True)
class Split:
    train: Array
    held_out: Array

    @classmethod
    def everything(cls, data: Dataset) -> Split:
        return cls(np.arange(len(data)), np.arange(0))

    @property
    def rows(self) -> Array:
        return np.concatenate([self.train, self.held_out])

    def among(self, rows: Array) -> Split:
        return Split(np.intersect1d(self.train, rows), np.intersect1d(self.held_out, rows))


def at_most(rows: Array, count: int) -> Array:
    """A fixed random subset, in order. A larger one contains every smaller one."""
    if len(rows) <= count:
        return rows
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])
