"""Which rows each step sees. It depends on the seed and the step alone, so a fit can resume."""

import numpy as np
import torch
from torch import Tensor

from npga.inputs.spec import Array
from npga.training.data.dataset import Dataset
from npga.training.run.ranks import rank, world_size
from npga.training.targets.base import Observed


class Minibatches:
    """Shuffled passes over `rows`, of which each rank takes its own batches."""

    def __init__(
        self, data: Dataset, samples: Array, rows: Array, size: int, seed: int, device: torch.device
    ) -> None:
        self.seed, self.device = seed, device
        self.size = min(size, len(rows))
        # A GP learns from pairs within a batch, so scarce labels are repeated to fill half of it.
        labelled = data.label.known[rows]
        repeats = max(1, (~labelled).sum() // max(1, labelled.sum()))
        self.pool = np.concatenate([rows[~labelled], rows[labelled].repeat(repeats)])
        self.values = torch.from_numpy(np.stack([t.values for t in data.targets], 1)).to(device)
        self.samples: Array | Tensor = samples
        if device.type == "cuda" and samples.nbytes < torch.cuda.mem_get_info(device)[0] / 2:
            self.samples = torch.tensor(samples, device=device)
        self.epoch, self.order = -1, torch.empty(0)

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        """Raw samples and their (size, targets) values. Every batch is full."""
        epoch, batch = divmod(step * world_size() + rank(), len(self.pool) // self.size)
        if epoch != self.epoch:
            order = np.random.default_rng([self.seed, epoch]).permutation(self.pool)
            self.epoch, self.order = epoch, torch.from_numpy(order).to(self.device)
        rows = self.order[batch * self.size : (batch + 1) * self.size]
        if isinstance(self.samples, Tensor):
            return self.samples[rows], self.values[rows]
        return torch.from_numpy(self.samples[rows.cpu().numpy()]).to(self.device), self.values[rows]


def balanced(label: Observed, rows: Array) -> Array:
    """The rows, each repeated about as its weight says."""
    weights = label.weights(rows)
    return rows.repeat(np.ceil(weights / np.quantile(weights, 0.25) - 0.5).astype(int).clip(1, 100))
