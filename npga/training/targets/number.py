"""A quantity, such as an elevation."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from npga.inputs.spec import Array
from npga.training.graph import Graph
from npga.training.readouts.linear import CodeSpace, Readout
from npga.training.targets.base import LEAST_SPREAD, Observed

_SKEWED = 1
_REACH = 2
"""A logged answer stays within this factor of the training values: an odd cell can blow it up."""


class Number(Observed):
    """z = (y - mean) / deviation, with ln y for y where that is positive and has a long tail."""

    kind = "continuous"

    @cached_property
    def _is_logged(self) -> bool:
        known = self.values[self.known]
        if not len(known) or known.min() <= 0 or np.ptp(known) < 1e-3 * known.min():
            return False
        return bool(_skew(known) > max(_SKEWED, abs(_skew(np.log(known)))))

    @cached_property
    def _moments(self) -> tuple[float, float]:
        scaled = np.log(self.values) if self._is_logged else self.values
        return float(np.nanmean(scaled)), float(np.nanstd(scaled)) or 1.0

    @cached_property
    def _bounds(self) -> tuple[float, float]:
        return float(np.nanmin(self.values)) / _REACH, float(np.nanmax(self.values)) * _REACH

    def encode(self, values: Tensor) -> Tensor:
        mean, deviation = self._moments
        return (((values.log() if self._is_logged else values)[:, None] - mean) / deviation).float()

    def decode(self, predicted: Tensor) -> Array:
        (mean, deviation), z = self._moments, predicted[:, 0].double().numpy()
        if self._is_logged:
            return np.asarray(np.exp((z * deviation + mean).clip(*np.log(self._bounds))))
        return np.asarray(z * deviation + mean)

    def readouts(
        self, space: CodeSpace, rows: Array, penalties: Sequence[float]
    ) -> Iterator[Readout]:
        return space.huber(self.unexplained(rows), penalties)

    def losses(self, predicted: Tensor, values: Array) -> Array:
        """Absolute errors, since one mistyped cell would outweigh all other rows' squares."""
        wanted = self.wanted(values)[:, 0]
        spread = (wanted - wanted.mean()).abs().mean().clamp(min=LEAST_SPREAD)
        return ((predicted[:, 0] - wanted).abs() / spread).numpy()

    def emit(self, graph: Graph, raw: str) -> str:
        (mean, deviation), op = self._moments, graph.op
        scaled = op("Add", op("Mul", op("Squeeze", raw, [1]), deviation), mean)
        return op("Clip", op("Exp", scaled), *self._bounds) if self._is_logged else scaled


def _skew(values: Array) -> float:
    """SciPy's takes a second to import."""
    return float(np.mean((values - values.mean()) ** 3) / values.std() ** 3)
