"""What guidance, the readouts and the export need from a label or a factor."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from npga.errors import InputError
from npga.inputs.cells import numbers
from npga.inputs.sources import Source
from npga.inputs.spec import Array, Target
from npga.training.graph import Graph
from npga.training.readouts.linear import CodeSpace, Readout


@dataclass(frozen=True)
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

    @abstractmethod
    def encode(self, values: Array) -> Tensor:
        """(N, M) float32 of about unit variance: what a GP is asked to explain."""

    @abstractmethod
    def decode(self, predicted: Tensor) -> Array:
        """From a readout's (N, M) predictions to (N,) values."""

    @abstractmethod
    def emit(self, graph: Graph, raw: str) -> str:
        """From a readout's (N, M) result to the graph's output."""

    def output(self, predicted: Tensor) -> Array:
        """What the graph should give for these predictions."""
        return self.decode(predicted)

    def wanted(self, values: Array) -> Tensor:
        """(N, M): a perfect prediction."""
        return self.encode(values)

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
