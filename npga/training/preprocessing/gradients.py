"""Histograms of oriented gradients (Dalal and Triggs, 2005), as a normalisation.

They keep outlines, and drop colour, polarity and exact position. A network can learn the same,
but not from a few dozen objects, where colour tells the classes apart just as well.
"""

import math

import torch
from torch import Tensor, nn

from npga.inputs.spec import ImageSpec, InputSpec
from npga.training.graph import Graph
from npga.training.preprocessing.normalisation import BOUND, ImageNormaliser, Sample

ORIENTATIONS = 8
_CELL = 3
"""Pixels between the centres of cells."""
_FLOOR = 3.0
"""Pixel levels. Fainter gradients than this fade out, where they would be amplified as noise."""


def _shape(spec: ImageSpec) -> tuple[int, int, int]:
    rows, columns = (math.ceil(side / _CELL) for side in (spec.height, spec.width))
    return len(spec.views) * ORIENTATIONS, rows, columns


class Gradients(ImageNormaliser):
    """A gradient of length g at the angle t gives each orientation u the vote g cos^3 2(t - u), if
    that is positive. Votes are pooled into cells, scaled to unit length, and square-rooted.

    The doubled angle comes from the structure tensor, which sums over colours with no arctangent.
    """

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        spec, self.shape = self.spec, _shape(self.spec)
        self.down, self.across = (nn.Buffer(_differences(n)) for n in (spec.height, spec.width))
        self.rows = nn.Buffer(_cells(spec.height, self.shape[1]))
        self.columns = nn.Buffer(_cells(spec.width, self.shape[2]))
        doubled = torch.arange(ORIENTATIONS) * (math.tau / ORIENTATIONS)
        self.votes = nn.Buffer(torch.stack([doubled.cos(), 2 * doubled.sin()], dim=1))

    @classmethod
    def width(cls, spec: InputSpec, classes: int) -> int:  # noqa: ARG003
        assert isinstance(spec, ImageSpec)
        return math.prod(_shape(spec))

    def forward(self, x: Tensor) -> Tensor:
        return self.planes(x)

    def describe(self, planes: Tensor) -> Tensor:
        with torch.autocast(planes.device.type, enabled=False):
            images = planes.reshape(-1, self.spec.channels, *planes.shape[2:])
            dx, dy = images @ self.across.T, self.down @ images
            xx, yy, xy = (p.mean(dim=1, keepdim=True) for p in (dx * dx, dy * dy, dx * dy))
            energy = (xx + yy + 1e-3).flatten(2)
            doubled = torch.cat([xx - yy, xy], dim=1).flatten(2) / energy
            votes = (self.votes @ doubled).relu_().pow_(3).mul_(energy.sqrt())
            cells = self.rows @ (votes.unflatten(2, planes.shape[2:]) @ self.columns.T)
            length = cells.square().sum(dim=1, keepdim=True).sqrt()
            return torch.sqrt(cells / (length + _FLOOR)).mul_(BOUND).reshape(-1, *self.shape)

    def emit(self, graph: Graph, x: str) -> str:
        op, (height, width, channels) = graph.op, self.spec.shape[-3:]
        images = op("Reshape", self.emit_planes(graph, x), [-1, channels, height, width])
        dx, dy = op("MatMul", images, self.across.T), op("MatMul", self.down, images)
        xx, yy, xy = (
            op("ReduceMean", op("Mul", a, b), [1]) for a, b in ((dx, dx), (dy, dy), (dx, dy))
        )
        energy = op("Add", op("Add", xx, yy), 1e-3)
        doubled = op("Div", op("Concat", op("Sub", xx, yy), xy, axis=1), energy)
        cosines = op("Relu", op("MatMul", self.votes, op("Reshape", doubled, [0, 2, -1])))
        cosines = op("Reshape", cosines, [0, 0, height, width])
        votes = op("Mul", op("Mul", cosines, cosines), op("Mul", cosines, op("Sqrt", energy)))
        cells = op("MatMul", self.rows, op("MatMul", votes, self.columns.T))
        length = op("Add", op("ReduceL2", cells, [1]), _FLOOR)
        roots = op("Mul", op("Sqrt", op("Div", cells, length)), BOUND)
        return op("Reshape", roots, [-1, *self.shape])


def _differences(length: int) -> Tensor:
    """(length, length): each pixel's next neighbour less its previous one."""
    at, identity = torch.arange(length), torch.eye(length)
    return identity[(at + 1).clamp(max=length - 1)] - identity[(at - 1).clamp(min=0)]


def _cells(length: int, count: int) -> Tensor:
    """(count, length): overlapping triangular windows that each sum to 1."""
    centres = (torch.arange(count)[:, None] + 0.5) * length / count - 0.5
    weights = (1 - (centres - torch.arange(length)).abs() * count / length).clamp(min=0)
    return weights / weights.sum(dim=1, keepdim=True)
