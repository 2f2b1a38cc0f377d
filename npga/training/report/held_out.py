"""What the validation fits said of the samples that they had not seen."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from npga.evaluation.answers import Answers, Levels
from npga.inputs.spec import Array
from npga.runtime.writers import as_csv
from npga.store.manifest import KNOWN
from npga.training.ensemble import Ensemble

_FAR = 6
"""In medians of the absolute error: four standard deviations, if the errors are Gaussian."""
_SURE = (0.5, 0.9)
"""The least and the most confidence that is asked of the model."""


def held_out_answers(ensemble: Ensemble) -> list[Answers]:
    """For each label that has any. With no label, how familiar each sample was."""
    data = ensemble.main.context.data

    def factors_on(rows: Array) -> dict[str, Levels]:
        return {f.target.name: Levels.of_values(f.target, f.values[rows]) for f in data.factors}

    if not data.has_label:
        order, distances = np.argsort(ensemble.novelty.rows), ensemble.novelty.held_out.numpy()
        rows = ensemble.novelty.rows[order]
        novelty = np.searchsorted(np.sort(distances), distances[order]) / len(rows)
        return [Answers.of_novelty(rows, novelty, KNOWN, factors_on(rows), {})]
    labels = (each.of(each.rows) for each in ensemble.predictions[: len(data.labels)])
    return [
        Answers(
            label.observed.target,
            label.rows,
            label.values,
            label.observed.decode(label.predicted),
            label.predicted.amax(dim=1).numpy() if label.observed.target.classes else None,
            factors_on(label.rows),
        )
        for label in labels
        if len(label.rows)
    ]


def suspects(answers: Answers) -> Array:
    """The samples that are likely to be mislabelled, the likeliest first.

    As in confident learning, the model must be as sure of the other class as it usually is of
    that class's own samples. A number must be off by several times the usual error.
    """
    worst = answers.worst_first()
    if answers.figure == "unknown":
        return worst
    if answers.confidence is None:
        return np.asarray(worst[answers.errors[worst] > _FAR * np.median(answers.errors)])
    classes, size = answers.truth.astype(int), len(answers.target.classes)
    sure = np.bincount(classes, answers.confidence * answers.scores, size)
    usual = sure / np.bincount(classes, minlength=size).clip(min=1)
    return np.asarray(
        worst[answers.confidence[worst] >= usual[answers.predicted[worst]].clip(*_SURE)]
    )


def as_table(labels: Sequence[Answers], name_of: Callable[[int], str]) -> bytes:
    """The columns of each label after the first end in its name."""
    rows = reduce(np.union1d, (answers.rows for answers in labels))
    columns: dict[str, Any] = {"sample": list(map(name_of, rows.tolist()))}
    for answers in labels:
        places = pa.array(np.searchsorted(answers.rows, rows), mask=~np.isin(rows, answers.rows))
        suffix = "" if answers is labels[0] else f"_{answers.target.name}"
        columns |= {f"{n}{suffix}": pa.array(c).take(places) for n, c in _columns(answers).items()}
    return as_csv(pa.record_batch(columns))


def _columns(answers: Answers) -> dict[str, Any]:
    if answers.figure == "unknown":
        return {"novelty": answers.confidence, "known": answers.predicted == 0}
    columns: dict[str, Any] = {"label": answers.truth, "predicted": answers.predicted}
    if answers.target.classes:
        columns = {name: list(map(answers.spelled, values)) for name, values in columns.items()}
        columns["probability"] = answers.confidence
    return columns | {"likely_mislabelled": np.isin(np.arange(len(answers)), suspects(answers))}
