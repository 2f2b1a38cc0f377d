"""The figures of a model's answers, as `npga evaluate --json` gives them."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from npga.evaluation.answers import Answers, Levels
from npga.inputs.names import in_order
from npga.inputs.spec import Array


def figures(answers: Answers) -> dict[str, Any]:
    found = _on(answers, np.arange(len(answers)))
    if answers.classes:
        found["balanced_accuracy"] = fmean(
            answers.scores[m].mean() for m in answers.classes.values()
        )
        found["confidence"] = _mean(answers.confidence)
        found["per_class"] = per_class(answers)
        found["worst_cell"] = worst_cell(answers)
    return found | {
        "per_factor": {
            name: {level: _on(answers, members) for level, members in ordered(levels).items()}
            for name, levels in answers.factors.items()
        },
        "factor_errors": {name: _mean(errors) for name, errors in answers.factor_errors.items()},
        "unknown": _mean(answers.unknown),
    }


def by_label(answers: Sequence[Answers], found: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """What was found for the first label and, if there are several, under `labels` for each."""
    labels = {each.target.name: own for each, own in zip(answers, found, strict=True)}
    return found[0] | ({"labels": labels} if found[1:] else {})


def per_class(answers: Answers) -> dict[str, dict[str, Any]]:
    """A class's accuracy is its recall."""
    said = Levels.of_values(answers.target, answers.predicted).members()
    return {
        name: _on(answers, answers.classes[name])
        | {"precision": _mean(answers.scores[said[name]]) if name in said else None}
        for name in in_order(answers.classes)
    }


def worst_cell(answers: Answers) -> dict[str, Any] | None:
    """The class, under one value of a discrete factor, that is right least often."""
    found: Iterator[dict[str, Any]] = (
        {"label": label, "factor": factor, "value": value} | _on(answers, members)
        for (label, factor, value), members in cells(answers)
    )
    return min(found, key=lambda cell: (cell["accuracy"], -cell["count"]), default=None)


def cells(answers: Answers) -> Iterator[tuple[tuple[str, str, str], Array]]:
    for factor, levels in answers.factors.items():
        for value, members in levels.members().items() if levels.is_discrete else ():
            truth = answers.truth[members]
            for label in np.unique(truth):
                yield (answers.spelled(label), factor, value), members[truth == label]


def ordered(levels: Levels) -> Mapping[str, Array]:
    members = levels.members()
    return {name: members[name] for name in in_order(members)} if levels.is_discrete else members


def _on(answers: Answers, members: Array) -> dict[str, Any]:
    found = {answers.figure: _mean(answers.scores[members]), "count": len(members)}
    return (
        found if answers.unknown is None else found | {"unknown": _mean(answers.unknown[members])}
    )


def _mean(values: Array | None) -> float | None:
    if values is None or np.isnan(values).all():
        return None
    return float(np.nanmean(values, dtype=float))
