"""A row's distance from each class, as in regularised discriminant analysis (Friedman, 1989).

Classes often differ in how their columns move together. A network needs many rows to learn that,
and its input noise drowns the directions in which a class is thinnest.
"""

import torch
from torch import Tensor, nn

from npga.inputs.spec import InputSpec
from npga.training.graph import Graph
from npga.training.preprocessing.normalisation import ByColumn, Sample

_RIDGE = 1e-3
_SHRINKAGES = torch.logspace(-4, 1, 11, dtype=torch.float64)
_FARTHEST = 1e12
_NARROW = 64


class ByClass(ByColumn):
    """The standardised columns, then ln(1 + d^2 / D) for each class, with d the Mahalanobis
    distance over D columns.
    """

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        rows, classes = super().forward(sample.inputs), sample.classes
        members = [rows[sample.labels == c].double() for c in range(classes)]
        means = [member.mean(dim=0).nan_to_num() for member in members]
        residuals = [member - mean for member, mean in zip(members, means, strict=True)]
        pooled = torch.cat(residuals)
        covariance = pooled.T @ pooled / max(1, len(pooled)) + _RIDGE * torch.eye(rows.shape[1])
        shared = torch.linalg.inv(torch.linalg.cholesky(covariance)).T
        maps = [shared @ _whitening(residual @ shared) for residual in residuals]
        self.shape = (classes, rows.shape[1])
        self.weight = nn.Buffer(torch.cat(maps, dim=1).float())
        self.bias = nn.Buffer(-torch.cat([*map(torch.matmul, means, maps, strict=False)]).float())
        distances = self._distances(rows)
        self.typical = nn.Buffer(distances.mean(dim=0))
        self.spread = nn.Buffer(distances.std(correction=0).clamp(min=1e-3))

    @classmethod
    def width(cls, spec: InputSpec, classes: int) -> int:
        return spec.shape[0] + classes

    @classmethod
    def is_worth_trying(cls, spec: InputSpec, classes: int, rows: int) -> bool:
        """A class's covariance needs few columns, and about as many rows."""
        return spec.shape[0] <= _NARROW and 0 < spec.shape[0] * classes <= min(rows, _NARROW**2)

    def forward(self, x: Tensor) -> Tensor:
        rows = super().forward(x)
        return torch.cat([rows, (self._distances(rows) - self.typical) / self.spread], dim=1)

    def emit(self, graph: Graph, x: str) -> str:
        op, rows = graph.op, super().emit(graph, x)
        white = op("Reshape", op("Gemm", rows, self.weight, self.bias), [-1, *self.shape])
        squares = op("Min", op("ReduceMean", op("Mul", white, white), [2], keepdims=0), _FARTHEST)
        centred = op("Sub", op("Log", op("Add", squares, 1.0)), self.typical)
        return op("Concat", rows, op("Div", centred, self.spread), axis=1)

    def _distances(self, rows: Tensor) -> Tensor:
        white = torch.addmm(self.bias, rows, self.weight).reshape(-1, *self.shape)
        return white.square().mean(dim=2).clamp(max=_FARTHEST).log1p()


def _whitening(residuals: Tensor) -> Tensor:
    """W, (D, D), with W W' = (S + a I)^-1 for the covariance S of one class's residuals.

    The shrinkage a is the one under which each row is likeliest when left out. For a row at
    distance d among N, leaving it out multiplies the determinant by k = 1 - d^2 / (N - 1), and
    divides d^2 by k.
    """
    count, width = residuals.shape
    if count < 2:
        return torch.eye(width, dtype=residuals.dtype)
    values, axes = torch.linalg.eigh(residuals.T @ residuals / count)
    variances = values.clamp(min=0) + _SHRINKAGES[:, None]
    squares = (1 / variances) @ (residuals @ axes).square().T
    kept = (1 - squares / (count - 1)).clamp(min=1e-9)
    surprise = variances.log().sum(dim=1) + (kept.log() + squares / kept).mean(dim=1)
    whitening: Tensor = axes / variances[surprise.argmin()].sqrt()
    return whitening
