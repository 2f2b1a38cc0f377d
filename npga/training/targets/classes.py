"""One of several classes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from npga.errors import InputError
from npga.inputs.cells import names
from npga.inputs.sources import Source
from npga.inputs.spec import Array, Target
from npga.inputs.values import spelling_of
from npga.training.graph import Graph
from npga.training.guidance import centred_one_hot
from npga.training.readouts.calibration import fit_temperature
from npga.training.readouts.linear import CodeSpace, Readout
from npga.training.targets.base import Observed


class Classes(Observed):
    """The values are indices into `target.classes`, and the predictions are probabilities."""

    kind = "discrete"

    @classmethod
    def read(cls, source: Source, column: str, option: str | None) -> Self:
        if option:
            raise InputError(f"{column}:{cls.kind} takes no value after it")
        cells = [cell for chunk in source.chunks() for cell in names(source, chunk, column)]
        observed = cls.from_text(column, cells)
        spellings: dict[str, str] = {}
        for name in observed.target.classes:
            if (other := spellings.setdefault(spelling_of(name), name)) != name:
                raise InputError(
                    f"column {column!r} holds both {other!r} and {name!r}; "
                    "spell them alike if they are one class, or rename one"
                )
        return observed

    @classmethod
    def from_text(cls, name: str, cells: Sequence[str]) -> Self:
        classes = tuple(sorted(set(cells) - {""}))
        index = {name: float(i) for i, name in enumerate(classes)}
        values = np.array([index.get(cell, np.nan) for cell in cells])
        return cls(Target(name=name, classes=classes), values)

    @classmethod
    def absent(cls, rows: int) -> Self:
        """What stands in for the label of data that has none: one class, with no name."""
        return cls(Target(name="", classes=("",)), np.zeros(rows))

    @cached_property
    def strata(self) -> Array:
        return np.nan_to_num(self.values, nan=-1).astype(int)

    def stratum_name(self, stratum: int) -> str:
        return self.target.classes[stratum]

    @cached_property
    def mean(self) -> Tensor:
        counts = np.bincount(self.strata[self.known], minlength=len(self.target.classes))
        return torch.from_numpy(counts / counts.sum()).float()

    def encode(self, values: Tensor) -> Tensor:
        return centred_one_hot(values[:, None].float(), len(self.target.classes))

    def decode(self, predicted: Tensor) -> Array:
        return predicted.argmax(dim=1).numpy()

    def emit(self, graph: Graph, raw: str) -> str:
        return graph.op("Softmax", raw)

    def gap(self, output: Array, predicted: Tensor) -> float:
        return float(np.abs(output - predicted.numpy()).max())

    def parametric_loss(self, raw: Tensor, values: Tensor) -> Tensor:
        indices = values.nan_to_num(-1).long()
        return functional.cross_entropy(raw, indices, ignore_index=-1, reduction="sum")

    def wanted(self, values: Array) -> Tensor:
        one_hot = values[:, None] == np.arange(len(self.target.classes))
        return torch.from_numpy(np.where(np.isnan(values[:, None]), np.float32("nan"), one_hot))

    def readouts(
        self, space: CodeSpace, rows: Array, penalties: Sequence[float]
    ) -> Iterator[Readout]:
        """In fitting, and only then, the logits start from ln p(class | factors) / p(class)."""
        offsets = None
        if self.confounding:
            offsets = ((self.confounding.prior[rows] + 1e-9) / (self.mean + 1e-9)).log()
        return space.logistic(self.wanted(self.values[rows]), penalties, offsets)

    def temperature(self, raw: Tensor, rows: Array) -> float:
        return fit_temperature(raw, self.values[rows], self.weights(rows))

    def spelled(self, error: float) -> str:
        return f"{error:.2%}"

    def predict(self, raw: Tensor) -> Tensor:
        return raw.softmax(dim=1)

    def errors(self, predicted: Tensor, values: Array) -> Array:
        return np.asarray(self.decode(predicted) != values, float)
