"""How unusual an image's most unusual patches are. A crack or a stain hardly moves an embedding."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from npga.training.graph import Graph
from npga.training.principal import shrunk_whitening

_ODDEST = 4
_SHRINKAGE = 0.2


class Oddity(nn.Module):
    """ln(1 + the mean of the oddest patches' squared Mahalanobis distances from usual ones)."""

    def __init__(self, usual: Sequence[Tensor]) -> None:
        """`usual` is the patches of K sets of images, each (N, T, D)."""
        super().__init__()
        self.oddest = min(_ODDEST, usual[0].shape[1])
        flat = [patches.flatten(0, 1) for patches in usual]
        self.centres = nn.Buffer(torch.stack([each.mean(dim=0, keepdim=True) for each in flat]))
        whitenings = [shrunk_whitening(each - each.mean(dim=0), _SHRINKAGE, 1e-6) for each in flat]
        self.whitenings = nn.Buffer(torch.stack(whitenings))

    def forward(self, patches: Tensor) -> Tensor:
        """(N, T, D) to (N, K)."""
        squared = ((patches[:, None] - self.centres) @ self.whitenings).square().sum(dim=3)
        return (squared.topk(self.oddest).values.mean(dim=2) + 1).log()

    def emit(self, graph: Graph, patches: str) -> str:
        op = graph.op
        centred = op("Sub", op("Unsqueeze", patches, [1]), self.centres)
        squared = op("ReduceSumSquare", op("MatMul", centred, self.whitenings), [3], keepdims=0)
        return op("Log", op("Add", op("ReduceMean", graph.largest(squared, self.oddest), [2]), 1.0))
