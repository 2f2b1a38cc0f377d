"""What every stage of a run is given."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from npga.errors import NpgaError
from npga.inputs.spec import Array, InputSpec
from npga.training.data.dataset import Dataset
from npga.training.run import ranks
from npga.training.run.checkpoints import Checkpoints
from npga.training.run.progress import Progress


@dataclass(frozen=True)
class Context:
    data: Dataset
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    checkpoints: Checkpoints | None = None
    progress: Progress = field(default_factory=Progress)
    shared_input: InputSpec | None = None
    """For a partner: the main encoder's input, since one graph has one."""
    unseen: Array = field(default_factory=lambda: np.arange(0))
    """The rows that the first fold holds out. What is learned once for all fits leaves them out."""
    notes: list[str] = field(default_factory=list)
    _kept: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Work that all of a run's fits can share, such as a backbone's features."""
        if key not in self._kept:
            try:
                self._kept[key] = compute()
            except NpgaError as error:  # To fail again could take as long again.
                self._kept[key] = error
        result: T | NpgaError = self._kept[key]
        if isinstance(result, NpgaError):
            raise result
        return result

    def forget(self, *kinds: type) -> None:
        """Free what `once` has kept of these kinds."""
        for key in [key for key, value in self._kept.items() if isinstance(value, kinds)]:
            del self._kept[key]

    def note(self, message: str) -> None:
        """Say it now, and again at the end and in the report."""
        if message not in self.notes:
            self.notes.append(message)
            self.progress.say(message)

    def settle(self, key: str, reading: float) -> float:
        """A reading of the clock that is the same on every rank, and again after a resume."""
        if self.checkpoints and ranks.rank() == 0:
            reading = self.checkpoints.remembered(key, reading)
        return ranks.agreed(reading)
