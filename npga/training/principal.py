"""Principal axes, by the smaller of the two eigenproblems that give them."""

import torch
from torch import Tensor


def principal_axes(centred: Tensor) -> tuple[Tensor, Tensor]:
    """Orthonormal axes (R, D) of centred rows (N, D), and their (R,) variances, largest first."""
    rows, width = centred.shape
    gram = centred.T @ centred if width <= rows else centred @ centred.T
    values, vectors = torch.linalg.eigh(gram.double())
    values, vectors = values.flip(0), vectors.flip(1).float()
    rank = max(1, int((values > 1e-7 * values[0]).sum()))
    axes = vectors[:, :rank].T if width <= rows else vectors[:, :rank].T @ centred
    return torch.nn.functional.normalize(axes), values[:rank].float().clamp(min=1e-20) / rows
