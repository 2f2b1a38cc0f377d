"""What the validation fits said of the samples that they had not seen."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from npga.evaluation.answers import Answers, Levels
from npga.inputs.spec import Array
from npga.runtime.writers import as_csv
from npga.training.ensemble import Ensemble

_FAR = 6
"""In medians of the absolute error: four standard deviations, if the errors are Gaussian."""
_SURE = (0.5, 0.9)
"""The least and the most confidence that is asked of the model."""


def held_out_answers(ensemble: Ensemble) -> Answers:
    label = ensemble.predictions[0].of(ensemble.predictions[0].rows)
    target, factors = label.observed.target, ensemble.main.context.data.factors
    return Answers(
        target,
        label.rows,
        label.values,
        label.observed.decode(label.predicted),
        label.predicted.amax(dim=1).numpy() if target.classes else None,
        {f.target.name: Levels.of_values(f.target, f.values[label.rows]) for f in factors},
    )


def suspects(answers: Answers) -> Array:
    """The samples that are likely to be mislabelled, the likeliest first.

    As in confident learning, the model must be as sure of the other class as it usually is of
    that class's own samples. A number must be off by several times the usual error.
    """
    worst = answers.worst_first()
    if answers.confidence is None:
        return np.asarray(worst[answers.errors[worst] > _FAR * np.median(answers.errors)])
    classes, size = answers.truth.astype(int), len(answers.target.classes)
    sure = np.bincount(classes, answers.confidence * answers.scores, size)
    usual = sure / np.bincount(classes, minlength=size).clip(min=1)
    return np.asarray(
        worst[answers.confidence[worst] >= usual[answers.predicted[worst]].clip(*_SURE)]
    )


def as_table(answers: Answers, name_of: Callable[[int], str]) -> bytes:
    columns: dict[str, Any] = {"sample": list(map(name_of, answers.rows.tolist()))}
    for name, values in (("label", answers.truth), ("predicted", answers.predicted)):
        columns[name] = list(map(answers.spelled, values)) if answers.target.classes else values
    if answers.confidence is not None:
        columns["probability"] = answers.confidence
    columns["likely_mislabelled"] = np.isin(np.arange(len(answers)), suspects(answers))
    return as_csv(pa.record_batch(columns))
