"""How unlike the training samples an input is, as a rank among held-out ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from npga.inputs.spec import Array
from npga.training.graph import Graph
from npga.training.principal import shrunk_whitening
from npga.training.readouts.description import Description

_MOST_AXES, _KNOTS = 768, 128
_SHRINKAGE = 0.5
_RESOLUTION = 1e-3
"""Distances that differ by less than this share of the median count as equal."""
_TIGHTENING, _PRIOR_ROWS = 0.4, 3
"""The power of a class's spread that counts, and the rows of a usual spread that each is given."""
_RAMP, MOST_DOUBT = 0.1, 0.75


@dataclass(frozen=True)
class Votes:
    """A ridge classifier's best score. Unlike a distance, it heeds what sets classes apart."""

    gains: Tensor
    weights: Tensor

    @classmethod
    def fit(cls, centred: Tensor, gains: Tensor, members: Tensor) -> Self:
        """Each class counts alike, or a rare one would seem unfamiliar."""
        counts = members.sum(dim=0)
        roots = (members @ (counts.mean() / counts)).sqrt()[:, None]
        points = functional.normalize(centred * gains) * roots
        gram = points.T @ points + torch.eye(len(gains))
        return cls(gains, torch.linalg.solve(gram, points.T @ (members * roots)))

    def __call__(self, centred: Tensor) -> Tensor:
        return (functional.normalize(centred * self.gains) @ self.weights).amax(dim=1)

    def emit(self, graph: Graph, centred: str) -> str:
        """(N, 1)"""
        points = graph.unit(graph.op("Mul", centred, self.gains))
        return graph.op("ReduceMax", graph.op("MatMul", points, self.weights), [1])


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
    votes: Votes | None
    least_range: float
    """A frame whose pixels span less is blank, and infinitely far, though it is near the mean."""

    @classmethod
    def fit(
        cls, description: Description, described: Tensor, strata: Array, are_classes: bool = False
    ) -> Self:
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
        has_votes = are_classes and description.is_angular and members.shape[1] > 1
        votes = Votes.fit(described - centre, gains, members) if has_votes else None
        return cls(description, centre, axes @ turn, means, tightness, power, votes, least_range)

    def __call__(self, inputs: Array, rows: Array) -> Tensor:
        description = self.description
        centred = description(inputs, rows) - self.centre
        points = description.placed(centred @ self.whitening)
        squared = (torch.cdist(points, self.means).square() * self.tightness).amin(dim=1)
        if description.oddities:
            squared *= (self.oddity_power * description.oddities(inputs, rows)).exp()
        return squared / self.votes(centred).exp() if self.votes else squared

    def emit(self, graph: Graph) -> str:
        """(N, 1)"""
        op, described = graph.op, self.description.emit(graph)
        centred = op("Sub", described, self.centre)
        points = op("MatMul", centred, self.whitening)
        points = graph.unit(points) if self.description.is_angular else points
        across = op("Gemm", points, -2 * self.means.T, self.means.square().sum(dim=1))
        to_each = op("Add", op("ReduceSumSquare", points, [1]), across)
        squared = op("ReduceMin", op("Mul", to_each, self.tightness), [1])
        if oddities := self.description.oddities:
            logs = oddities.emit(graph, self.description.emit_input(graph))
            squared = op("Mul", squared, op("Exp", op("Mul", logs, self.oddity_power)))
        if self.votes:
            squared = op("Div", squared, op("Exp", self.votes.emit(graph, centred)))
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
