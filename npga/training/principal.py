"""Principal axes, by the smaller of the two eigenproblems that give them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from npga.inputs.spec import Array

_NEGLIGIBLE = 0.01


def principal_axes(centred: Tensor) -> tuple[Tensor, Tensor]:
    """Orthonormal axes (R, D) of centred rows (N, D), and their (R,) variances, largest first."""
    rows, width = centred.shape
    gram = centred.T @ centred if width <= rows else centred @ centred.T
    values, vectors = torch.linalg.eigh(gram.double())
    values, vectors = values.flip(0), vectors.flip(1).float()
    rank = max(1, int((values > 1e-7 * values[0]).sum()))
    axes = vectors[:, :rank].T if width <= rows else vectors[:, :rank].T @ centred
    return functional.normalize(axes), values[:rank].float().clamp(min=1e-20) / rows


def factor_directions(inputs: Tensor, labels: Tensor, levels: Sequence[Array]) -> Tensor:
    """Orthonormal axes (R, D) along which the factors' levels move inputs of one label.

    The label is in the regression, or what the factors share with it would be erased too.
    """
    coded = torch.cat([functional.one_hot(torch.from_numpy(each)) for each in levels], 1).double()
    design = functional.pad(labels.double(), (1, 0), value=1)
    own = coded - design @ (torch.linalg.pinv(design) @ coded)
    basis = torch.linalg.svd(own, full_matrices=False)
    effects: Tensor = basis.U[:, basis.S > 1e-6].T.to(inputs) @ inputs
    if not len(effects):
        return effects
    axes, variances = principal_axes(effects)
    return axes[variances > _NEGLIGIBLE * variances[0]][: inputs.shape[1] // 2]


def shrunk_whitening(residuals: Tensor, shrinkage: float, least: float) -> Tensor:
    """(D, D), with each variance first raised by `shrinkage` times their mean, and by `least`."""
    variances, axes = torch.linalg.eigh((residuals.T @ residuals / len(residuals)).double())
    raised = variances.clamp(min=0) + shrinkage * variances.mean() + least
    whitening: Tensor = (axes / raised.sqrt()).float()
    return whitening
