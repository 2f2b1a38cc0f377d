"""A code that needs no training: a part predicts its target, and the content is an embedding."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from npga.inputs.spec import Array
from npga.training.data.dataset import Dataset
from npga.training.graph import Graph
from npga.training.method.posterior import CLASS_NOISE, MOST_ANCHORS, Posterior
from npga.training.readouts.linear import Readout
from npga.training.targets.base import Observed

_LABEL_LENGTH, _FACTOR_LENGTH = 0.6, 0.2
"""Beside the content's 1, so that a cosine goes by looks first and by nuisances hardly at all."""
_AXES_ROWS = 4096


class SolvedLayer(nn.Module):
    """Normalised features to codes. Units that no prediction fills hold the embedding's axes."""

    def __init__(
        self,
        data: Dataset,
        parts: Mapping[str, slice],
        features: Callable[[Array], Tensor],
        rows: Array,
        groups: Sequence[int],
        embedding: Array,
    ) -> None:
        """`features` gives those of some `rows`, and `embedding` is columns of them."""
        super().__init__()
        rows = np.random.default_rng(0).permutation(rows)
        some = features(rows[:_AXES_ROWS])[:, embedding]
        axes = torch.linalg.eigh(some.T.double() @ some.double())[1].flip(1).float()
        self.embedding = nn.Buffer(torch.tensor(embedding, device=some.device))
        self.readouts: dict[str, Readout] = {}
        guided = [each for each in data.targets if each.target.name in parts]
        units, width = max(p.stop for p in parts.values()), sum(each.width for each in guided)
        length = math.sqrt(units)
        rotation, placing = some.new_zeros(len(axes), units), some.new_zeros(width, units)
        for part in parts.values():
            rotation[:, part] = length * axes[:, torch.arange(part.stop - part.start) % len(axes)]
        at = 0
        for observed in guided:
            name, part = observed.target.name, parts[observed.target.name]
            gain = length * (_FACTOR_LENGTH if observed in data.factors else _LABEL_LENGTH)
            filled = min(observed.width, part.stop - part.start)
            rotation[:, part.start : part.start + filled] = 0
            placing[at : at + filled, part.start : part.start + filled].fill_diagonal_(gain)
            if filled == observed.width:
                weight = placing[at : at + filled].T / gain**2
                self.readouts[name] = Readout(weight, observed.mean.to(weight.device))
            at += observed.width
        self.rotation, self.placing = nn.Buffer(rotation), nn.Buffer(placing)

        def chunks() -> Iterator[tuple[Tensor, Tensor]]:
            known = rows[guided[0].known[rows]]
            asked = torch.cat([_asked(each, known) for each in guided], dim=1).nan_to_num()
            for at in range(0, len(known), MOST_ANCHORS):
                chunk = slice(at, at + MOST_ANCHORS)
                yield features(known[chunk]), asked[chunk].to(some.device)

        self.posterior = None
        if guided:
            least_noise = CLASS_NOISE if guided[0].target.classes else 0
            self.posterior = Posterior.solve(chunks(), groups, slice(guided[0].width), least_noise)

    def forward(self, features: Tensor) -> Tensor:
        codes = functional.normalize(features[:, self.embedding]) @ self.rotation
        return codes.addmm_(self.posterior(features), self.placing) if self.posterior else codes

    def emit(self, graph: Graph, features: str) -> str:
        embedding = graph.unit(graph.op("Gather", features, self.embedding, axis=1))
        codes = graph.op("MatMul", embedding, self.rotation)
        if not self.posterior:
            return codes
        return graph.op("Gemm", self.posterior.emit(graph, features), self.placing, codes)


def _asked(observed: Observed, rows: Array) -> Tensor:
    """(N, M), centred: what the GP is asked for.

    What the factors leave unexplained of a class is nearly nothing in the common cells, which a
    user's classifier could not learn from. So the class is added, by the root of its row's weight.
    """
    unexplained = observed.unexplained(rows) - observed.mean
    if not (observed.confounding and observed.target.classes):
        return unexplained

    def size(targets: Tensor) -> float:
        return float(targets.nan_to_num().norm())

    whole = observed.wanted(observed.values[rows]) - observed.mean
    weighted = whole * torch.from_numpy(observed.weights(rows)).float().sqrt()[:, None]
    both = unexplained / size(unexplained) + weighted / size(weighted)
    return both * (size(whole) / size(both))
