"""A quantity that comes round again, such as an azimuth."""

import math
import re
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from torch import Tensor

from npga.errors import InputError
from npga.inputs.sources import Source
from npga.inputs.spec import Array
from npga.training.graph import Graph
from npga.training.guidance import on_circle
from npga.training.targets.base import Observed

_ARCS = 8


class Angle(Observed):
    """z = sqrt(2) (cos t, sin t), with t = 2 pi y / period"""

    kind = "periodic"
    kernel = "periodic"

    @classmethod
    def read(cls, source: Source, column: str, option: str | None) -> Self:
        if not (option and re.fullmatch(r"\d{0,12}\.?\d{1,20}", option) and float(option)):
            raise InputError(f"give the period of {column!r}, as in {column}:periodic=360")
        plain = super().read(source, column, None)
        return replace(plain, target=plain.target.model_copy(update={"period": float(option)}))

    @property
    def period(self) -> float:
        assert self.target.period
        return self.target.period

    @cached_property
    def strata(self) -> Array:
        arcs = self.values / self.period * _ARCS // 1 % _ARCS
        return np.asarray(np.where(self.known, arcs, -1), int)

    def stratum_name(self, stratum: int) -> str:
        return f"{self.period * stratum / _ARCS:.6g} to {self.period * (stratum + 1) / _ARCS:.6g}"

    def encode(self, values: Tensor) -> Tensor:
        return on_circle(values[:, None], self.period).float()

    def decode(self, predicted: Tensor) -> Array:
        cos, sin = predicted.numpy().T
        return np.asarray(np.arctan2(sin, cos) * (self.period / math.tau) % self.period)

    def emit(self, graph: Graph, raw: str) -> str:
        """ONNX has no atan2, and CUDA no Atan: t is a polynomial in the octant's tangent."""
        op = graph.op
        cos, sin = (op("Gather", raw, np.array(i), axis=1) for i in range(2))
        across, up = op("Abs", cos), op("Abs", sin)
        tangent = op("Div", op("Min", across, up), op("Max", across, up, 1e-30))
        square = op("Mul", tangent, tangent)
        series: str | float = _ARCTANGENT[-1]
        for coefficient in reversed(_ARCTANGENT[:-1]):
            series = op("Add", op("Mul", square, series), coefficient)
        turns = op("Mul", tangent, series)
        for mirror, past in ((0.25, (across, up)), (0.5, (cos, 0.0)), (1.0, (sin, 0.0))):
            turns = op("Where", op("Less", *past), op("Sub", mirror, turns), turns)
        angle = op("Mul", turns, self.period)
        return op("Where", op("Less", angle, self.period), angle, 0.0)


_TANGENTS = np.cos(np.linspace(0, math.pi / 2, 64, endpoint=False))
_ARCTANGENT = np.polynomial.polynomial.polyfit(
    _TANGENTS**2, np.arctan(_TANGENTS) / _TANGENTS / math.tau, deg=7
).tolist()
"""atan(u) / u in turns, by powers of u^2, to within float32's rounding for u up to 1."""
