"""What guidance, the readouts and the export need from a label or a factor."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True, eq=False)
class Observed(ABC):
    """A target with its (N,) values, which are NaN where there is none.

    What is written here suits a column of numbers that is read out by ridge regression.
    """

    target: Target
    values: Array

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

    def parametric_loss(self, raw: Tensor, values: Tensor) -> Tensor:
        """L_LR, summed over the rows that have a value. For numbers it is a Gaussian's."""
        wanted = self.encode(values)
        error = (raw / math.sqrt(TARGET_VARIANCE) - wanted.nan_to_num()) * ~wanted.isnan()
        return error.square().mean(dim=1).sum() / 2

    def readouts(
        self, space: CodeSpace, values: Array, penalties: Sequence[float]
    ) -> Iterator[Readout]:
        """One for each penalty in turn."""
        return space.ridge(self.wanted(values), penalties)

    def temperature(self, raw: Tensor, values: Array) -> float:  # noqa: ARG002
        """What a readout's held-out results are best divided by."""
        return 1.0

    def predict(self, raw: Tensor) -> Tensor:
        return raw

    def errors(self, predicted: Tensor, values: Array) -> Array:
        """Each row's, as a user would count it."""
        return self.target.distance(self.decode(predicted), values)
