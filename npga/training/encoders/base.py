"""What the objective, the loop and the export need from any encoder."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from npga.inputs.spec import Array
from npga.training.encoders.normalisation import Normaliser
from npga.training.graph import Graph


class Encoder(nn.Module):
    """An encoder with its linear decoder. `forward` takes normalised inputs to (N, J) codes."""

    def __init__(self, normaliser: Normaliser, units: int) -> None:
        super().__init__()
        self.normaliser = normaliser
        self.units = units

    def prepare(self, inputs: Tensor) -> Tensor:
        """Normalised inputs as the first layer sees them, and as corruption finds them."""
        return inputs

    def forward(self, inputs: Tensor, noise: torch.Generator | None = None) -> Tensor:
        raise NotImplementedError

    def reconstruct(self, codes: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """f(x; psi) and what it should equal, each (N, K)."""
        raise NotImplementedError

    def paces(self) -> dict[Tensor, float]:
        """The parameters that learn at a share of the learning rate, with their shares."""
        return {}

    def freeze(self, sample: Tensor) -> None:
        """Set the int8 scales on raw samples, and round the weights. Readouts come after."""
        raise NotImplementedError

    def filters(self) -> Tensor:
        """The first layer's weights, (units, *shape of what they see)."""
        raise NotImplementedError

    def emit(self, graph: Graph, x: str, parts: Mapping[str, slice], int8: bool) -> list[str]:
        """Write each part of the code, and return their names."""
        raise NotImplementedError

    @torch.no_grad()
    def encode(self, samples: Array, rows: Array | None = None) -> Tensor:
        """The test-time codes of raw samples, (N, J)."""
        rows = np.arange(len(samples)) if rows is None else rows
        was_training, device = self.training, next(self.parameters()).device
        self.eval()
        codes = torch.empty(len(rows), self.units, device=device)
        size = int(np.clip(2**20 // samples[0].size, 16, 1024))
        for at in range(0, len(rows), size):
            x = torch.from_numpy(samples[rows[at : at + size]]).to(device)
            codes[at : at + size] = self(self.prepare(self.normaliser(x)))
        self.train(was_training)
        return codes
