"""Raw samples to values of about unit spread. Each rule also writes itself into the graph."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from npga.inputs.spec import ImageSpec, InputSpec
from npga.training.graph import Graph

BOUND = 4.0
"""The rules that are not affine stay within this, which gives int8 a fixed input range."""


@dataclass(frozen=True)
class Sample:
    """Training rows, for what starts from their statistics."""

    spec: InputSpec
    inputs: Tensor
    labels: Tensor
    """Class indices, or NaN."""
    classes: int


class Normaliser(nn.Module):
    """Takes rows to (N, D) and images to planes, (N, views * channels, H, W)."""

    def __init__(self, sample: Sample) -> None:  # noqa: ARG002
        super().__init__()

    @classmethod
    def width(cls, spec: InputSpec, classes: int) -> int:  # noqa: ARG003
        """How many values `describe` gives for a sample."""
        return math.prod(spec.shape)

    @classmethod
    def is_worth_trying(cls, spec: InputSpec, classes: int, rows: int) -> bool:  # noqa: ARG003
        return True

    def describe(self, planes: Tensor) -> Tensor:
        """Whatever part of the rule has to come after augmentation."""
        return planes

    def emit(self, graph: Graph, x: str) -> str:
        """`forward`, then `describe`."""
        raise NotImplementedError


class ByColumn(Normaliser):
    """(y - mean) / deviation for each column. A column that never varied is switched off."""

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        deviation, mean = torch.std_mean(sample.inputs.double(), dim=0, correction=0)
        self.mean = nn.Buffer(mean.float())
        self.gain = nn.Buffer(torch.where(deviation > 1e-30, 1 / deviation, 0).float())

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) * self.gain

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("Mul", graph.op("Sub", x, self.mean), self.gain)


class ByFeature(ByColumn):
    """The same for a network's features. One that hardly varied in training is not magnified."""

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        if len(live := self.gain[self.gain > 0]):
            self.gain.clamp_(max=30 * float(live.median()))


class ImageNormaliser(Normaliser):
    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        assert isinstance(sample.spec, ImageSpec)
        self.spec = sample.spec

    def planes(self, x: Tensor) -> Tensor:
        images = x.reshape(len(x), -1, *self.spec.shape[-3:])
        return images.movedim(-1, 2).flatten(1, 2).contiguous().float()

    def emit_pixel_planes(self, graph: Graph, x: str) -> str:
        """The planes, still as uint8."""
        height, width, channels = self.spec.shape[-3:]
        if len(self.spec.views) == 1:  # onnxruntime can cancel this against its inverse.
            return graph.op("Transpose", x, perm=[0, 3, 1, 2])
        if channels > 1:
            x = graph.op("Reshape", x, [-1, height * width, channels])
            x = graph.op("Transpose", x, perm=[0, 2, 1])
        return graph.op("Reshape", x, [-1, len(self.spec.views) * channels, height, width])

    def emit_planes(self, graph: Graph, x: str) -> str:
        return graph.op("Cast", self.emit_pixel_planes(graph, x), to=1)

    def emit_levels(self, graph: Graph, x: str) -> tuple[str, float, float]:
        """uint8 levels, a zero and a step, such that (levels - zero) step is what `emit` gives."""
        step = BOUND / 127
        levels = graph.op("QuantizeLinear", self.emit(graph, x), step, np.array(128, np.uint8))
        return levels, 128, step


class ByDataset(ImageNormaliser):
    """One mean and one deviation for all pixels, which keeps brightness and colour."""

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        deviation, mean = torch.std_mean(sample.inputs.float())
        self.mean = nn.Buffer(mean)
        self.gain = nn.Buffer(1 / deviation.clamp(min=1))

    def forward(self, x: Tensor) -> Tensor:
        return self.planes(x).sub_(self.mean).mul_(self.gain)

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("Mul", graph.op("Sub", self.emit_planes(graph, x), self.mean), self.gain)

    def emit_levels(self, graph: Graph, x: str) -> tuple[str, float, float]:
        return self.emit_pixel_planes(graph, x), float(self.mean), float(self.gain)


class ByImage(ImageNormaliser):
    """(y - m) / sqrt(v + 1), with each sample's own mean and variance, as in the paper."""

    def forward(self, x: Tensor) -> Tensor:
        planes = self.planes(x)
        centred = planes.sub_(planes.mean(dim=(1, 2, 3), keepdim=True))
        return centred.mul_((centred.square().mean(dim=(1, 2, 3), keepdim=True) + 1).rsqrt())

    def emit(self, graph: Graph, x: str) -> str:
        centred, _, gain = self.emit_statistics(graph, self.emit_planes(graph, x), [1, 2, 3])
        return graph.op("Mul", centred, gain)

    def emit_levels(self, graph: Graph, x: str) -> tuple[str, float, float]:
        """Its result has no bound, so the statistics are left to the reader."""
        return self.emit_pixel_planes(graph, x), 0, 1

    def emit_statistics(self, graph: Graph, values: str, axes: list[int]) -> tuple[str, str, str]:
        """y - m, m and 1 / sqrt(v + 1)."""
        mean = graph.op("ReduceMean", values, axes)
        centred = graph.op("Sub", values, mean)
        variance = graph.op("ReduceMean", graph.op("Mul", centred, centred), axes)
        return (
            centred,
            mean,
            graph.op("Reciprocal", graph.op("Sqrt", graph.op("Add", variance, 1.0))),
        )


class Local(ImageNormaliser):
    """Local contrast: d / max(s, mean s), with d = y - blur(y) and s = sqrt(blur(d^2)).

    A Gaussian blur leaves few frequencies, so it is taken on a coarse grid and interpolated
    back. That is four small matrix products, several times cheaper than a convolution.
    """

    logarithm = False
    floor = 1.0
    """About one pixel level, for flat images."""

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        spec = self.spec
        sigma = max(1.5, math.sqrt(spec.height * spec.width) / 32)
        self.down_rows, self.up_rows = map(nn.Buffer, _blur_matrices(spec.height, sigma))
        self.down_columns, self.up_columns = map(nn.Buffer, _blur_matrices(spec.width, sigma))

    def forward(self, x: Tensor) -> Tensor:
        def coarse(fine: Tensor) -> Tensor:
            return self.down_rows @ (fine @ self.down_columns.T)

        def fine(coarse: Tensor) -> Tensor:
            return (self.up_rows @ coarse) @ self.up_columns.T

        planes = self.planes(x).add_(4).log_() if self.logarithm else self.planes(x)
        detail = planes.sub_(fine(coarse(planes)))
        spread = coarse(detail.square()).sqrt()
        spread = torch.maximum(spread, spread.mean(dim=(1, 2, 3), keepdim=True)) + self.floor
        return detail.mul_(fine(1 / spread)).clamp_(-BOUND, BOUND)

    def emit(self, graph: Graph, x: str) -> str:
        op = graph.op

        def coarse(fine: str) -> str:
            return op("MatMul", self.down_rows, op("MatMul", fine, self.down_columns.T))

        def fine(coarse: str) -> str:
            return op("MatMul", op("MatMul", self.up_rows, coarse), self.up_columns.T)

        planes = self.emit_planes(graph, x)
        planes = op("Log", op("Add", planes, 4.0)) if self.logarithm else planes
        detail = op("Sub", planes, fine(coarse(planes)))
        spread = op("Sqrt", coarse(op("Mul", detail, detail)))
        spread = op("Add", op("Max", spread, op("ReduceMean", spread, [1, 2, 3])), self.floor)
        contrast = op("Mul", detail, fine(op("Reciprocal", spread)))
        return op("Clip", contrast, -BOUND, BOUND)


class LogLocal(Local):
    """The same on log pixels, for harsh light."""

    logarithm, floor = True, 0.01


def _blur_matrices(length: int, sigma: float) -> tuple[Tensor, Tensor]:
    """Gaussian averages at grid points, (G, length), and linear interpolation, (length, G)."""
    points = max(2, round(0.75 * length / sigma))
    grid = torch.linspace(0, length - 1, points)
    distance = (grid[:, None] - torch.arange(length)).abs()
    # Far tails are cut, because denormal numbers make matrix products very slow.
    down = torch.exp(-0.5 * (distance / sigma) ** 2) * (distance < 4 * sigma)
    up = (1 - distance.T / max(1, (length - 1) / (points - 1))).clamp(min=0)
    return down / down.sum(dim=1, keepdim=True), up / up.sum(dim=1, keepdim=True)
