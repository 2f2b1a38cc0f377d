"""How unusual an image's most unusual patches are. A crack or a stain hardly moves an embedding."""

from torch import Tensor, nn

from npga.training.graph import Graph
from npga.training.principal import shrunk_whitening

_ODDEST = 4
_SHRINKAGE = 0.2


class Oddity(nn.Module):
    """ln(1 + the mean of the oddest patches' squared Mahalanobis distances from usual ones)."""

    def __init__(self, usual: Tensor) -> None:
        """`usual` is the patches of some images, (N, T, D)."""
        super().__init__()
        self.oddest = min(_ODDEST, usual.shape[1])
        self.centre = nn.Buffer(usual.mean(dim=(0, 1)))
        residuals = (usual - self.centre).flatten(0, 1)
        self.whitening = nn.Buffer(shrunk_whitening(residuals, _SHRINKAGE, 1e-6))

    def forward(self, patches: Tensor) -> Tensor:
        """(N, T, D) to (N, 1)."""
        squared = ((patches - self.centre) @ self.whitening).square().sum(dim=2)
        return (squared.topk(self.oddest).values.mean(dim=1, keepdim=True) + 1).log()

    def emit(self, graph: Graph, patches: str) -> str:
        op = graph.op
        whitened = op("MatMul", op("Sub", patches, self.centre), self.whitening)
        oddest = graph.largest(op("ReduceSumSquare", whitened, [2], keepdims=0), self.oddest)
        return op("Log", op("Add", op("ReduceMean", oddest, [1]), 1.0))
