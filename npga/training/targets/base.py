"""What guidance, the readouts and the export need from a label or a factor."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from npga.errors import InputError
from npga.inputs.cells import numbers
from npga.inputs.sources import Source
from npga.inputs.spec import Array, Target
from npga.training.graph import Graph
from npga.training.guidance import TARGET_VARIANCE
from npga.training.readouts.linear import CodeSpace, Readout

_STRATA = 8
LEAST_SPREAD = 0.05
"""For held-out rows that happen to be nearly all alike."""


@dataclass(frozen=True)
class Confounding:
    """What undoes the factors' hold on a label."""

    weights: Array
    """(N,): p(label) / p(label | factors). Rows then count as if the two were independent."""
    prior: Tensor
    """(N, M): the best prediction from the factors alone, for which a model gets no credit."""
    levels: Sequence[Array]
    """For each of those factors, (N,) numbers from 0."""


@dataclass(frozen=True, eq=False)
class Observed(ABC):
    """A target with its (N,) values, which are NaN where there is none.

    What is written here suits a target that is read out by ridge regression.
    """

    target: Target
    values: Array
    confounding: Confounding | None = None

    kind: ClassVar[str]
    kernel: ClassVar[str] = "arcsine"

    @classmethod
    def read(cls, source: Source, column: str, option: str | None) -> Self:
        """`option` is what follows the = in COL:KIND=OPTION."""
        if option:
            raise InputError(f"{column}:{cls.kind} takes no value after it")
        values = np.concatenate([numbers(source, chunk, column) for chunk in source.chunks()])
        return cls(Target(name=column, kind=cls.kind), values)

    @property
    def known(self) -> Array:
        return np.asarray(~np.isnan(self.values))

    @property
    def width(self) -> int:
        """M"""
        return self.wanted(self.values[:1]).shape[1]

    @cached_property
    def mean(self) -> Tensor:
        """(M,): the best prediction for a row of which nothing is known."""
        return self.wanted(self.values[self.known]).mean(dim=0)

    @cached_property
    def strata(self) -> Array:
        """(N,): the values in a few kinds, which folds are balanced by. -1 where there is none."""
        return np.where(self.known, np.digitize(self.values, self._edges[1:-1]), -1)

    def stratum_name(self, stratum: int) -> str:
        return "{:.6g} to {:.6g}".format(*self._edges[stratum : stratum + 2])

    @cached_property
    def _edges(self) -> Array:
        known = self.values[self.known]
        distinct, count = np.unique(known), int(np.clip(len(known) // 10, 1, _STRATA))
        if len(distinct) > count:
            distinct = np.unique(np.quantile(known, np.arange(count) / count))
        return np.append(distinct, known.max())

    def weights(self, rows: Array) -> Array:
        """How much each of these rows counts. Their mean is 1."""
        if not (self.confounding and len(rows)):
            return np.ones(len(rows))
        return np.asarray(self.confounding.weights[rows] / self.confounding.weights[rows].mean())

    def unexplained(self, rows: Array) -> Tensor:
        """(N, M): what a regression is asked for, which is `wanted` less what the factors tell."""
        wanted = self.wanted(self.values[rows])
        return wanted - self.confounding.prior[rows] + self.mean if self.confounding else wanted

    @abstractmethod
    def encode(self, values: Tensor) -> Tensor:
        """(N,) values as (N, M) float32 of about unit variance: what a GP is asked to explain."""

    @abstractmethod
    def decode(self, predicted: Tensor) -> Array:
        """From a readout's (N, M) predictions to (N,) values."""

    @abstractmethod
    def emit(self, graph: Graph, raw: str) -> str:
        """From a readout's (N, M) result to the graph's output."""

    def gap(self, output: Array, predicted: Tensor) -> float:
        """How far the graph's output is from these predictions, where 1 is as far as can be."""
        beyond_rounding = self.errors(predicted, output) - np.spacing(np.abs(output))
        return float(beyond_rounding.max() / np.ptp(self.values[self.known]))

    def wanted(self, values: Array) -> Tensor:
        """(N, M): a perfect prediction."""
        return self.encode(torch.from_numpy(values))

    def spelled(self, error: float) -> str:
        return f"{error:.4g}"

    def parametric_loss(self, raw: Tensor, values: Tensor) -> Tensor:
        """L_LR, summed over the rows that have a value. For numbers it is a Gaussian's."""
        wanted = self.encode(values)
        error = (raw / math.sqrt(TARGET_VARIANCE) - wanted.nan_to_num()) * ~wanted.isnan()
        return error.square().mean(dim=1).sum() / 2

    def readouts(
        self, space: CodeSpace, rows: Array, penalties: Sequence[float]
    ) -> Iterator[Readout]:
        """One for each penalty in turn."""
        return space.ridge(self.unexplained(rows), penalties)

    def temperature(self, raw: Tensor, rows: Array) -> float:  # noqa: ARG002
        """What a readout's held-out results are best divided by."""
        return 1.0

    def predict(self, raw: Tensor) -> Tensor:
        return raw

    def losses(self, predicted: Tensor, values: Array) -> Array:
        """What fits are chosen by: each row's Brier score or squared error, over the mean's."""
        wanted = self.wanted(values)
        spread = wanted.var(dim=0, correction=0).sum().clamp(min=LEAST_SPREAD)
        return ((predicted - wanted).square().sum(dim=1) / spread).numpy()

    def errors(self, predicted: Tensor, values: Array) -> Array:
        """Each row's, as a user would count it."""
        return self.target.distance(self.decode(predicted), values)
