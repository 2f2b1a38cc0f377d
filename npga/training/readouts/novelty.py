"""How unlike the training samples an input is, as a rank among held-out ones.

It is measured on a description that no fit changes. A code would flatter the rows that it was
trained on, and guidance teaches it to drop just what would tell a stranger apart.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from npga.inputs.spec import Array
from npga.training.graph import Graph
from npga.training.principal import shrunk_whitening

_MOST_AXES, _KNOTS = 768, 128
_SHRINKAGE = 0.5
_RESOLUTION = 1e-3
"""Distances that differ by less than this share of the median count as equal."""
_BESIDE = 0.7
"""How much a column beside an embedding varies, as a share of one of the embedding's own."""
_CENTRING = 0.6
"""Angles are seen from up to this share of the way to the mean embedding. From there many classes
lie far apart, but one or two would fill every direction."""
_TIGHTENING, _PRIOR_ROWS = 0.4, 3
"""The power of a class's spread that counts, and the rows of a usual spread that each is given."""
_ODDITY_POWER = 4
_RAMP, MOST_DOUBT = 0.1, 0.75


@dataclass(frozen=True)
class Description:
    """Some columns of a flattened input: a table's own, scattered pixels, or backbone features."""

    blocks: Sequence[Array]
    emit_input: Callable[[Graph], str]
    kind: str
    """"columns" each have their own unit, and "pixels" can be blank. Of "features", the first block
    is an embedding whose direction alone counts, and the rest are columns beside it."""
    oddities: Array = field(default_factory=lambda: np.arange(0))
    """Further columns, with the logarithms of distances that multiply the description's own."""
    learned_from: Array = field(default_factory=lambda: np.arange(0))
    """The rows that set what is usual for those columns, and so are flattered by them."""

    def __call__(self, inputs: Array, rows: Array) -> Tensor:
        flat = inputs.reshape(len(inputs), -1)
        first, *rest = (
            torch.from_numpy(flat[np.ix_(rows, block)]).float() for block in self.blocks
        )
        return torch.cat([functional.normalize(first) if self.is_angular else first, *rest], dim=1)

    def oddity(self, inputs: Array, rows: Array) -> Tensor:
        """(N,)"""
        logs = inputs.reshape(len(inputs), -1)[np.ix_(rows, self.oddities)]
        return torch.from_numpy(logs).float().sum(dim=1)

    def oddity_power(self, described: Tensor) -> float:
        """Patches count where images are much alike. Among varied ones, any has some odd patch."""
        if not len(self.oddities):
            return 0
        mean_cosine = float(described[:, : len(self.blocks[0])].mean(dim=0).square().sum())
        return _ODDITY_POWER * mean_cosine**2 / len(self.oddities)

    def scaling(self, described: Tensor, classes: int) -> tuple[Tensor, Tensor]:
        """Each column's centre and gain."""
        deviation, centre = map(Tensor.float, torch.std_mean(described.double(), 0, correction=0))
        if self.kind == "pixels":
            return centre, torch.ones_like(centre)
        if not self.is_angular:
            return centre, 1 / torch.where(deviation > 1e-30, deviation, 1)
        embedding = torch.arange(len(centre)) < len(self.blocks[0])
        floor = 0.03 * deviation[-len(self.blocks[-1]) :].mean() + 1e-12
        beside = _BESIDE * deviation[embedding].mean() / deviation.clamp(min=floor)
        centre = centre * torch.where(embedding, _CENTRING * (1 - 1 / classes), 1)
        return centre, torch.where(embedding, 1, beside)

    def placed(self, points: Tensor) -> Tensor:
        return functional.normalize(points) if self.is_angular else points

    @property
    def is_angular(self) -> bool:
        return self.kind == "features"

    def emit(self, graph: Graph) -> str:
        op, x = graph.op, self.emit_input(graph)
        if self.kind == "pixels":
            return op("Cast", op("Gather", op("Flatten", x), self.blocks[0], axis=1), to=1)
        if not self.is_angular:
            return x
        first, *rest = (op("Gather", x, block, axis=1) for block in self.blocks)
        return op("Concat", graph.unit(first), *rest, axis=1)


@dataclass(frozen=True)
class Distance:
    """The squared Mahalanobis distance to the nearest class, or for features the like angle.

    A tight class reaches less far than a loose one.
    """

    description: Description
    centre: Tensor
    whitening: Tensor
    means: Tensor
    tightness: Tensor
    """What multiplies the distance to each class."""
    oddity_power: float
    least_range: float
    """A frame whose pixels span less is blank, and infinitely far, though it is near the mean."""

    @classmethod
    def fit(cls, description: Description, described: Tensor, strata: Array) -> Self:
        width, generator = described.shape[1], torch.Generator().manual_seed(0)
        members = functional.one_hot(torch.from_numpy(np.unique(strata, return_inverse=True)[1]))
        members = members.float()
        centre, gains = description.scaling(described, members.shape[1])
        axes = torch.eye(width)
        if width > _MOST_AXES:  # Random ones, since a stranger may stand out along any.
            axes = torch.linalg.qr(torch.randn(width, _MOST_AXES, generator=generator))[0]
        axes = axes * gains[:, None]
        points = (described - centre) @ axes
        means = members.T @ points / members.sum(dim=0)[:, None]
        least = 1e-3 * float(points.var(dim=0, correction=0).mean()) + 1e-12
        turn = shrunk_whitening(points - members @ means, _SHRINKAGE, least)
        means, points = description.placed(means @ turn), description.placed(points @ turn)
        tightness = _tightness((points - members @ means).square().sum(dim=1), members)
        least_range = float(_range(described).quantile(0.005)) / 2 * (description.kind == "pixels")
        power = description.oddity_power(described)
        return cls(description, centre, axes @ turn, means, tightness, power, least_range)

    def __call__(self, inputs: Array, rows: Array) -> Tensor:
        description = self.description
        points = description.placed((description(inputs, rows) - self.centre) @ self.whitening)
        nearest = (torch.cdist(points, self.means).square() * self.tightness).amin(dim=1)
        return nearest * (self.oddity_power * description.oddity(inputs, rows)).exp()

    def emit(self, graph: Graph) -> str:
        """(N, 1)"""
        op, described = graph.op, self.description.emit(graph)
        points = op("MatMul", op("Sub", described, self.centre), self.whitening)
        points = graph.unit(points) if self.description.is_angular else points
        across = op("Gemm", points, -2 * self.means.T, self.means.square().sum(dim=1))
        to_each = op("Add", op("ReduceSumSquare", points, [1]), across)
        squared = op("ReduceMin", op("Mul", to_each, self.tightness), [1])
        if self.oddity_power:
            features = self.description.emit_input(graph)
            logs = op("ReduceSum", op("Gather", features, self.description.oddities, axis=1), [1])
            squared = op("Mul", squared, op("Exp", op("Mul", logs, self.oddity_power)))
        if not self.least_range:
            return squared
        span = op("Sub", op("ReduceMax", described, [1]), op("ReduceMin", described, [1]))
        return op("Where", op("Less", span, self.least_range), 1e30, squared)


@dataclass(frozen=True)
class Novelty:
    distance: Distance
    rows: Array
    held_out: Tensor
    """The distances of those rows, each from a fit that did not see it."""
    doubted_from: float
    """The quantile of those past which probabilities fall toward the classes' shares."""

    def doubt(self, distances: Tensor) -> Tensor:
        start, slope = self._ramp()
        return MOST_DOUBT * ((distances - start) * slope).clamp(0, 1)

    def emit(self, graph: Graph) -> tuple[str, str]:
        """The novelty, (N,), which rises evenly from each quantile to the next, and the doubt."""
        op, distance = graph.op, self.distance.emit(graph)
        knots = self.held_out.quantile(torch.linspace(0, 1, _KNOTS + 1)) + self._resolution

        def ramps(starts: Tensor, slopes: Tensor) -> str:
            lines = op("Gemm", distance, slopes[None], -starts * slopes)
            return op("HardSigmoid", lines, alpha=1.0, beta=0.0)

        passed = ramps(knots[:-1], 1 / (knots.diff() + self._resolution))
        doubt = ramps(*(torch.tensor([value]) for value in self._ramp()))
        return op("ReduceMean", passed, [1], keepdims=0), doubt

    @property
    def _resolution(self) -> float:
        return _RESOLUTION * float(self.held_out.median()) + 1e-6

    def _ramp(self) -> tuple[float, float]:
        start = float(self.held_out.quantile(self.doubted_from)) + self._resolution
        return start, 1 / (_RAMP * (start - float(self.held_out.median())))


def emit_doubted(graph: Graph, probabilities: str, doubt: str, shares: Tensor) -> str:
    fall = graph.op(
        "Mul", graph.op("Sub", shares, probabilities), graph.op("Mul", doubt, MOST_DOUBT)
    )
    return graph.op("Add", probabilities, fall)


def _tightness(squared: Tensor, members: Tensor) -> Tensor:
    """From each row's squared distance to its own class's mean."""
    counts = members.sum(dim=0)
    usual = squared.sum() / (counts - 1).sum().clamp(min=1) + 1e-12
    spreads = (members.T @ squared / usual + _PRIOR_ROWS) / (counts - 1 + _PRIOR_ROWS)
    return spreads.clamp(min=0.1) ** -_TIGHTENING


def _range(described: Tensor) -> Tensor:
    return described.amax(dim=1) - described.amin(dim=1)
