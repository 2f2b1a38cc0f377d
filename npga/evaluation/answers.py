"""What a model said of labelled samples, beside the truth."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from npga.inputs.spec import Array, Target

FAMILIARITY = Target(name="", classes=("known", "unknown"))
"""What a model with no label is judged on. Every sample is taken to be known."""
_QUARTERS = 4


@dataclass(frozen=True)
class Levels:
    """A division of the samples, such as by class or by camera."""

    names: tuple[str, ...]
    of: Array
    """(N,): each sample's place among the names, or -1."""
    is_discrete: bool = True

    @classmethod
    def of_values(cls, target: Target, values: Array) -> Levels:
        """A target's classes, the quarters of its circle, or the quartiles of its numbers."""
        known = ~np.isnan(values)
        if target.classes or not known.any():
            return cls(target.classes, np.where(known, values, -1).astype(int))
        if target.period:
            values, edges = values % target.period, np.linspace(0, target.period, _QUARTERS + 1)
        else:
            edges = np.unique(np.quantile(values[known], np.linspace(0, 1, _QUARTERS + 1)))
        ends = edges[1:] if len(edges) > 1 else edges
        names = tuple(f"{low:.6g} to {high:.6g}" for low, high in zip(edges, ends, strict=False))
        return cls(names, np.where(known, np.digitize(values, edges[1:-1]), -1), False)

    def members(self) -> dict[str, Array]:
        """The samples of each level that has any."""
        order = np.argsort(self.of, kind="stable")
        _, *pieces = np.split(order, np.searchsorted(self.of[order], range(len(self.names))))
        return {name: piece for name, piece in zip(self.names, pieces, strict=True) if len(piece)}


@dataclass(frozen=True)
class Answers:
    """Each array is (N,). A class is its place in `target.classes`."""

    target: Target
    """With any classes that the model lacks, after its own."""
    rows: Array
    """The samples' places in their data set, ascending."""
    truth: Array
    predicted: Array
    confidence: Array | None = None
    """The probability of the predicted class. For FAMILIARITY, the novelty."""
    factors: Mapping[str, Levels] = field(default_factory=dict)
    factor_errors: Mapping[str, Array] = field(default_factory=dict)
    """Of the model's readout of each factor. NaN where the truth is missing."""
    unknown: Array | None = None
    """Whether the model took the sample for something new."""

    @classmethod
    def of_novelty(
        cls,
        rows: Array,
        novelty: Array,
        most: float,
        factors: Mapping[str, Levels],
        factor_errors: Mapping[str, Array],
    ) -> Answers:
        """A sample is known up to the novelty `most`."""
        truth, unknown = np.zeros(len(rows)), novelty > most
        return cls(FAMILIARITY, rows, truth, 1 * unknown, novelty, factors, factor_errors, unknown)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def figure(self) -> str:
        """The name of the mean of `scores`."""
        if self.target == FAMILIARITY:
            return "unknown"
        return "accuracy" if self.target.classes else "mean_absolute_error"

    @cached_property
    def errors(self) -> Array:
        return errors_of(self.target, self.truth, self.predicted)

    @cached_property
    def scores(self) -> Array:
        return 1 - self.errors if self.figure == "accuracy" else self.errors

    @cached_property
    def classes(self) -> dict[str, Array]:
        """The samples of each class that has any."""
        if self.figure != "accuracy":
            return {}
        return Levels.of_values(self.target, self.truth).members()

    def on(self, rows: Array) -> Answers:
        """Those for some of the rows."""
        kept = np.isin(self.rows, rows)
        return Answers(
            self.target,
            self.rows[kept],
            self.truth[kept],
            self.predicted[kept],
            None if self.confidence is None else self.confidence[kept],
            {name: replace(each, of=each.of[kept]) for name, each in self.factors.items()},
            {name: errors[kept] for name, errors in self.factor_errors.items()},
            None if self.unknown is None else self.unknown[kept],
        )

    def spelled(self, value: float) -> str:
        return self.target.classes[int(value)] if self.target.classes else format(value, ".6g")

    def worst_first(self) -> Array:
        """The samples that were mistaken: the most confidently, or the furthest, first."""
        wrong = np.flatnonzero(self.errors)
        badness = self.errors if self.confidence is None else self.confidence
        return wrong[np.argsort(-badness[wrong], kind="stable")]


def errors_of(target: Target, truth: Array, predicted: Array) -> Array:
    """1 for a wrong class, or the distance between numbers. NaN where the truth is missing."""
    if target.classes:
        return np.where(np.isnan(truth), np.nan, truth != predicted)
    return target.distance(predicted, truth)
