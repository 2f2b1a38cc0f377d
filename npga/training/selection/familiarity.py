"""Novelty, calibrated on the rows that the validation folds held out."""

from dataclasses import replace

import numpy as np
import torch

from npga.inputs.spec import Array
from npga.training.data.rows import at_most
from npga.training.readouts.novelty import Distance, Novelty
from npga.training.run.context import Context
from npga.training.selection.folds import Fold
from npga.training.selection.results import Result

_MOST_ROWS = 8000
_EARLIEST_DOUBT = 0.98


def fit_novelty(context: Context, final: Fold, validation: Result) -> Novelty:
    label, encoder = context.data.label, final.network.encoder
    inputs = encoder.training_inputs(context, final.network.recipe, final.rows.train)
    description = encoder.description()

    def fitted(rows: Array) -> Distance:
        rows = at_most(rows[label.known[rows]], _MOST_ROWS)
        described, are_classes = description(inputs, rows), bool(label.target.classes)
        return Distance.fit(description, described, label.strata[rows], are_classes)

    held_out = [fold.rows.held_out[label.known[fold.rows.held_out]] for fold in validation.folds]
    distances = torch.cat([
        fitted(fold.rows.train)(inputs, rows)
        for fold, rows in zip(validation.folds, held_out, strict=True)
    ])  # fmt: skip
    novelty = Novelty(
        fitted(final.rows.train), np.concatenate(held_out), distances, _EARLIEST_DOUBT
    )
    if not (context.data.has_label and label.target.classes):
        return novelty
    # Where a rare class is also the odd-looking one, early doubt would hand it to the common one.
    predicted, values = validation.label.predicted, validation.label.values
    doubted = predicted.lerp(label.mean, novelty.doubt(distances)[:, None])
    more = np.sum(label.errors(doubted, values) - label.errors(predicted, values))
    return replace(novelty, doubted_from=1.0) if more > 0 else novelty
