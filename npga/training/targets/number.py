"""A quantity, such as an elevation."""

from functools import cached_property

import numpy as np
from torch import Tensor

from npga.inputs.spec import Array
from npga.training.graph import Graph
from npga.training.targets.base import Observed


class Number(Observed):
    """z = (y - mean) / deviation"""

    kind = "continuous"

    @cached_property
    def _moments(self) -> tuple[float, float]:
        return float(np.nanmean(self.values)), float(np.nanstd(self.values)) or 1.0

    def encode(self, values: Tensor) -> Tensor:
        mean, deviation = self._moments
        return ((values[:, None] - mean) / deviation).float()

    def decode(self, predicted: Tensor) -> Array:
        mean, deviation = self._moments
        return (predicted[:, 0].double() * deviation + mean).numpy()

    def emit(self, graph: Graph, raw: str) -> str:
        mean, deviation = self._moments
        return graph.op("Add", graph.op("Mul", graph.op("Squeeze", raw, [1]), deviation), mean)
