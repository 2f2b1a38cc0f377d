"""How a run divides its rows among folds, and its time among the race and the fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npga.errors import InputError
from npga.inputs.spec import Array
from npga.training.config import DEFAULT_MINUTES, Config, Recipe
from npga.training.data.dataset import Dataset
from npga.training.data.rows import Split, at_most
from npga.training.encoders import ENCODERS
from npga.training.run.context import Context
from npga.training.selection.splits import make_splits

_RACE, _VALIDATION, _FINAL = 0.13, 0.11, 0.68
"""Shares of the budget. The rest is for loading, readouts and the export."""
_FOR_INPUTS, _FOR_SCREENING, _LEAST_ROWS = 0.25, 0.08, 200
"""Shares of the budget, beside those, for a backbone's features."""
_ENOUGH_ROWS, _ENOUGH_EFFECTIVE, _ENOUGH_GROUPS, _MOST_FOLDS = 800, 200, 20, 5
"""Folds take turns until this much has been held out."""
_PLENTY_OF_ROWS, _PLENTY_OF_GROUPS, _MOST_HELD_OUT = 20_000, 200, 5000
"""With plenty, the held-out rows are not missed, and the validation fit is the final one."""


@dataclass(frozen=True)
class Plan:
    config: Config
    splits: Sequence[Split]
    """The folds that the figures and the calibration come from."""
    race_splits: Sequence[Split]
    """The first of them, which hold enough rows to compare recipes on."""
    refit: bool
    seconds: float

    @property
    def race_seconds(self) -> float:
        return _RACE * self.seconds

    @property
    def validation_seconds(self) -> float:
        """For one recipe's fits on all the folds, before a refit."""
        return _VALIDATION * self.seconds * self.refit

    @property
    def final_seconds(self) -> float:
        return (_VALIDATION + _FINAL) * self.seconds - self.validation_seconds

    @property
    def has_room_for_a_teacher(self) -> bool:
        """Distilling takes minutes, and only the first fold can judge it."""
        enough = len(self.splits[0].held_out) >= _ENOUGH_EFFECTIVE
        return enough and self.seconds >= 60 * DEFAULT_MINUTES

    def judging(self, recipe: Recipe, splits: Sequence[Split]) -> Sequence[Split]:
        """A distilled backbone has seen the rows that later folds hold out."""
        return splits[:1] if recipe.teacher else splits

    def affordable_rows(self, context: Context, recipe: Recipe) -> Array:
        """All rows, unless the user's own budget cannot pay for their training inputs."""
        rows, each = np.arange(len(context.data)), _row_seconds(context, recipe)
        if not (each and self.config.minutes):
            return rows
        return at_most(rows, max(_LEAST_ROWS, int(_FINAL * self.seconds / each)))

    def screening(self, context: Context, recipe: Recipe) -> list[Split]:
        """The folds of a sample, if all inputs would cost too much for a recipe that may lose.

        It spans every fold, since one fold's groups can be far easier than the rest.
        """
        each = _row_seconds(context, recipe)
        if each * len(context.data) <= _FOR_INPUTS * self.seconds:
            return []
        count = max(_LEAST_ROWS, int(_FOR_SCREENING * self.seconds / each))
        rows, splits = self.affordable_rows(context, recipe), self.judging(recipe, self.splits)
        held_out = np.intersect1d(np.concatenate([split.held_out for split in splits]), rows)
        sample = np.union1d(at_most(rows, count - count // 4), at_most(held_out, count // 4))
        return [part for split in splits if len((part := split.among(sample)).held_out)]


def _row_seconds(context: Context, recipe: Recipe) -> float:
    return ENCODERS[recipe.encoder].row_seconds(context, recipe)


def make_plan(data: Dataset, config: Config) -> Plan:
    """Few labelled rows or groups cannot be spared for good: hold them out in turn, and refit.

    A handful of groups can be far easier or harder than new ones, however many rows they have.
    """
    rows = int(data.label.known.sum())
    groups = rows if data.groups is None else len(np.unique(data.groups))
    usual = np.clip(_MOST_HELD_OUT / rows, 0.05, 0.2) if groups >= _PLENTY_OF_GROUPS else 0.2
    share = config.validation or 1 / max(round(1 / usual), config.folds or 1)
    for_rows = min(int(1 / share + 1e-9), math.ceil(_ENOUGH_ROWS / (share * rows)))
    for_groups = min(_MOST_FOLDS, math.ceil(_ENOUGH_GROUPS / (share * groups)))
    weights = data.label.weights(np.flatnonzero(data.label.known))
    effective = rows / np.mean(weights**2)  # Kish: as many equal rows would tell as much.
    for_weights = min(int(1 / share + 1e-9), math.ceil(_ENOUGH_EFFECTIVE / (share * effective)))
    count = config.folds or (1 if config.refit is False else max(for_rows, for_groups, for_weights))
    splits = make_splits(data, share, count, config.seed)
    if config.folds and len(splits) < config.folds:
        raise InputError(f"setting folds: this data can be divided into only {len(splits)}")
    plenty = rows >= _PLENTY_OF_ROWS and groups >= _PLENTY_OF_GROUPS
    wanted = not plenty if config.refit is None else config.refit
    refit = wanted or config.needs_refit or len(splits) > 1
    return Plan(config, splits, splits[:for_rows], refit, config.seconds)
