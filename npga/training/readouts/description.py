"""What novelty is measured on: a description of the input that no fit changes.

A code would flatter the rows that it was trained on, and guidance teaches it to drop just what
would tell a stranger apart.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from npga.inputs.spec import Array
from npga.training.graph import Graph

_BESIDE = 0.7
"""How much a column beside an embedding varies, as a share of one of the embedding's own."""
_CENTRING = 0.6
"""Angles are seen from up to this share of the way to the mean embedding. From there many classes
lie far apart, but one or two would fill every direction."""
_ODDITY_POWER = 20


@dataclass(frozen=True)
class Oddities:
    """Features that are the logarithms of distances from each half of the training rows.

    A new sample gets their mean. A training row gets the other half's, which cannot flatter it.
    """

    columns: Array
    """(views, halves)"""
    halves: Array
    """Each training row's own."""

    def __call__(self, inputs: Array, rows: Array) -> Tensor:
        others = self.columns[:, ::-1].T[self.halves[rows]]
        return torch.from_numpy(inputs[rows[:, None], others]).float().mean(dim=1)

    def emit(self, graph: Graph, features: str) -> str:
        """(N, 1)"""
        logs = graph.op("Gather", features, self.columns.ravel(), axis=1)
        return graph.op("ReduceMean", logs, [1])


@dataclass(frozen=True)
class Description:
    """Some columns of a flattened input: a table's own, scattered pixels, or backbone features."""

    blocks: Sequence[Array]
    emit_input: Callable[[Graph], str]
    kind: str
    """"columns" each have their own unit, and "pixels" can be blank. Of "features", the first block
    is an embedding whose direction alone counts, and the rest are columns beside it."""
    oddities: Oddities | None = None
    """Their distance multiplies the description's own."""

    def __call__(self, inputs: Array, rows: Array) -> Tensor:
        flat = inputs.reshape(len(inputs), -1)
        first, *rest = (
            torch.from_numpy(flat[np.ix_(rows, block)]).float() for block in self.blocks
        )
        return torch.cat([functional.normalize(first) if self.is_angular else first, *rest], dim=1)

    def oddity_power(self, described: Tensor) -> float:
        """Patches count where images are much alike. Among varied ones, any has some odd patch."""
        if not self.oddities:
            return 0
        mean_cosine = float(described[:, : len(self.blocks[0])].mean(dim=0).square().sum())
        return _ODDITY_POWER * mean_cosine**4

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
