"""A fitted network, with the codes of rows that it saw and rows that it did not."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from npga.inputs.spec import Array
from npga.training.config import Recipe
from npga.training.data.rows import Split, at_most
from npga.training.fit.loop import History, fit
from npga.training.method.objective import Network
from npga.training.readouts.linear import CodeSpace
from npga.training.run.context import Context
from npga.training.targets.base import Observed

_SCALING_ROWS = 768
_READOUT_ROWS, _READOUT_VALUES, _UNLABELLED_ROWS, _HELD_OUT_ROWS = 60_000, 2**26, 5000, 10_000
"""These bound the readouts' time and memory."""


@dataclass(frozen=True)
class Fold:
    network: Network
    history: History
    rows: Split
    """Those that were encoded."""
    scaled_on: Array
    """Those that set the int8 scales."""
    codes: Tensor
    held_codes: Tensor
    _spaces: dict[slice, CodeSpace] = field(default_factory=dict, init=False)

    def space(self, observed: Observed) -> CodeSpace:
        if (read := self.network.read_for(observed.target.name)) not in self._spaces:
            self._spaces[read] = CodeSpace(self.codes, read)
        return self._spaces[read]


def fit_fold(
    context: Context, recipe: Recipe, split: Split, most: int | None = None, watch: bool = True
) -> Fold:
    """With `most`, only so many rows of each side are encoded, and the fit is only for scoring."""
    network, history = fit(context, recipe, split, watch)
    encoder = network.encoder
    inputs = encoder.training_inputs(context, recipe, split.rows)
    scaled_on = at_most(split.train, min(_SCALING_ROWS, -(-len(split.train) // 2)))
    if most is None:
        encoder.freeze(torch.from_numpy(inputs[scaled_on]).to(context.device))
    most = most or min(_READOUT_ROWS, _READOUT_VALUES // encoder.units)
    known = context.data.label.known[split.train]
    labelled = at_most(split.train[known], most)
    others = at_most(split.train[~known], min(most - len(labelled), _UNLABELLED_ROWS))
    held_out = at_most(split.held_out, min(most, _HELD_OUT_ROWS))
    rows = Split(np.concatenate([labelled, others]), held_out)
    codes = (encoder.encode(inputs, side) for side in (rows.train, rows.held_out))
    return Fold(network, history, rows, scaled_on, *codes)
