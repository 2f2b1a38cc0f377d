"""How a run divides its rows among folds, and its time among trials and fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npga.training.data.dataset import Dataset
from npga.training.recipe import Config
from npga.training.splits import Split, make_splits

_CHOOSING, _FINAL = 0.24, 0.68
"""Shares of the budget. The rest is for loading, readouts and the export."""
_ENOUGH_ROWS, _ENOUGH_GROUPS, _MOST_FOLDS = 800, 20, 5


@dataclass(frozen=True)
class Plan:
    config: Config
    splits: Sequence[Split]
    """The folds that the figures and the calibration come from."""
    trial_splits: Sequence[Split]
    """The first of them, which hold enough rows to compare settings on."""
    refit: bool
    trials: bool = True
    """Whether the encoder is quick enough for them. If not, rehearsals get half of the time."""

    @property
    def trial_seconds(self) -> float:
        """Trials on few groups decide little, so they give way to the extra folds' rehearsals."""
        share = 0.1 if len(self.splits) > len(self.trial_splits) else 0.15
        return self.config.seconds * share * self.trials

    @property
    def rehearsal_seconds(self) -> float:
        """For one recipe's held-out fits, before a refit."""
        share = _CHOOSING if self.trials else (_CHOOSING + _FINAL) / 2
        return (self.config.seconds * share - self.trial_seconds) * self.refit

    @property
    def final_seconds(self) -> float:
        spoken_for = self.trial_seconds + self.rehearsal_seconds
        return self.config.seconds * (_CHOOSING + _FINAL) - spoken_for


def make_plan(data: Dataset, config: Config) -> Plan:
    """Few labelled rows or groups cannot be spared for good: hold them out in turn, and refit.

    A handful of groups can be far easier or harder than new ones, however many rows they have.
    """
    rows = int(data.label.known.sum())
    groups = rows if data.groups is None else len(np.unique(data.groups))
    share = config.validation or float(np.clip(5000 / rows, 0.05, 0.2) if groups >= 200 else 0.2)
    for_rows = config.folds or min(round(1 / share), math.ceil(_ENOUGH_ROWS / (share * rows)))
    for_groups = min(_MOST_FOLDS, math.ceil(_ENOUGH_GROUPS / (share * groups)))
    count = for_rows if config.folds or config.refit is False else max(for_rows, for_groups)
    splits = make_splits(data, share, count, config.seed)
    little = rows < 20_000 or groups < 200
    refit = len(splits) > 1 or (little if config.refit is None else config.refit)
    return Plan(config, splits, splits[:for_rows], refit)
