"""Two models' answers on the same samples, figure by figure."""

import math
import timeit
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from npga.errors import InputError
from npga.evaluation.answers import Answers
from npga.evaluation.figures import by_label, cells, ordered, worst_cell
from npga.evaluation.samples import names_of
from npga.inputs.groups import groups_in
from npga.inputs.names import find_columns, fold, in_order
from npga.inputs.spec import Array, Frozen, Target
from npga.runtime.bulk import Job, Task

_Z = NormalDist().inv_cdf(0.975)
_TIMED_IMAGES = 16


class Change(Frozen):
    """One figure of each model, with the 95% interval of the second less the first."""

    first: float
    second: float
    difference: float
    interval: tuple[float, float] | None
    """None where all the samples are of one group."""
    count: int


def group_column(jobs: Sequence[Job], asked: str | None) -> str | None:
    """The one that was asked for, or else one that a model was trained with."""
    present = jobs[0].reader.source.names
    if asked:
        return find_columns([asked], present)[0]
    roles = (item for job in reversed(jobs) for item in job.model.manifest.roles.items())
    return next((name for name, role in roles if role == "group" and name in present), None)


def compare(
    jobs: Sequence[Job], answers: Sequence[Sequence[Answers]], group: str | None
) -> dict[str, Any]:
    """Each label that both models have by name, or else their first ones."""
    firsts, seconds = answers
    pairs = [(a, b) for a in firsts for b in seconds if fold(a.target.name) == fold(b.target.name)]
    pairs = pairs or [(firsts[0], seconds[0])]
    groups = groups_in(jobs[0].reader.source, group) if group else None
    found = [{"group": group} | _compare(jobs, pair, groups) for pair in pairs]
    return by_label([first for first, _ in pairs], found)


def sample_ms(job: Job) -> float:
    """To decode and run one of the first samples. The least of several runs is the work's own."""
    reader = job.reader
    chunk = next(
        reader.source.head.slices(_TIMED_IMAGES if job.model.spec.kind == "images" else 1024)
    )
    task = Task(chunk, np.ones(len(chunk), bool), job.model.readouts)
    return 1e3 * min(timeit.repeat(lambda: job.run(task), number=1, repeat=4)) / len(chunk)


def _compare(
    jobs: Sequence[Job], answers: Sequence[Answers], groups: Array | None
) -> dict[str, Any]:
    """On the samples that both models could read."""
    rows = np.intersect1d(answers[0].rows, answers[1].rows)
    first, second = (each.on(rows) for each in answers)
    if not len(rows):
        raise InputError("there is no labelled sample that both models can read")
    if _kind(first.target) != _kind(second.target) or not np.array_equal(
        _named(first, first.truth), _named(second, second.truth)
    ):
        labels = (
            f"{a.target.name!r} ({_kind(a.target)})" if a.target.name else "no label"
            for a in answers
        )
        raise InputError(f"the models predict different things: {' and '.join(labels)}")
    own = (
        {
            name
            for label in job.model.manifest.labels
            if label.name == each.target.name
            for name in label.classes
        }
        for each, job in zip(answers, jobs, strict=True)
    )
    gains = first.errors - second.errors
    changed = np.flatnonzero(_named(first, first.predicted) != _named(second, second.predicted))
    changed = changed[np.argsort(gains[changed], kind="stable")]
    return {
        "label": first.target.name or None,
        "count": len(rows),
        **_changes(first, second, rows if groups is None else groups[rows], set.intersection(*own)),
        **(
            {"better": int((gains > 0).sum()), "worse": int((gains < 0).sum())}
            if first.target.name
            else {}
        ),
        "changed": [
            {
                "name": name,
                "row": int(rows[i]) + 1,
                "label": first.spelled(first.truth[i]),
                "first": first.spelled(first.predicted[i]),
                "second": second.spelled(second.predicted[i]),
            }
            for i, name in zip(changed, names_of(jobs[0], rows[changed]), strict=True)
        ],
    }


def _changes(first: Answers, second: Answers, groups: Array, shared: set[str]) -> dict[str, Any]:
    """`shared` is the classes that both models have."""
    is_share = bool(first.target.classes)

    def on(members: Array, weights: Array | None = None) -> Change:
        pair = first.scores[members], second.scores[members]
        return paired(*pair, groups[members], is_share, weights)

    everyone = np.arange(len(first))
    found = {first.figure: on(everyone)}
    classes = {name: on(first.classes[name]) for name in in_order(first.classes)}
    if classes:
        sizes = np.bincount(truth := first.truth.astype(int))
        found["balanced_accuracy"] = on(everyone, 1 / sizes[truth])
        if (both := shared & classes.keys()) and len(both) < len(classes):
            found["shared_classes"] = on(np.concatenate([first.classes[name] for name in both]))
        found |= _worst_cells(first, second, on)
    if first.unknown is not None and second.unknown is not None:
        found["unknown"] = paired(1.0 * first.unknown, 1.0 * second.unknown, groups, True)
    worse = [name for name, change in classes.items() if change.difference < 0]
    return {
        "figures": found,
        "per_class": classes,
        "worse_classes": sorted(worse, key=lambda name: classes[name].difference),
        "per_factor": {
            name: {level: on(members) for level, members in ordered(levels).items()}
            for name, levels in {**first.factors, **second.factors}.items()
        },
    }


def paired(
    first: Array, second: Array, groups: Array, is_share: bool, weights: Array | None = None
) -> Change:
    """Weighted means, where the samples of a group err together.

    A share gains one imagined disagreement, so that a few samples that agree prove nothing.
    """
    weights = np.full(len(first), 1 / len(first)) if weights is None else weights / weights.sum()
    difference = float(weights @ (second - first))
    clusters = np.unique(groups, return_inverse=True)[1]
    sums = np.bincount(clusters, weights * (second - first - difference))
    interval = None
    if freedom := len(sums) - 1:
        variance = sums @ sums * len(sums) / freedom + is_share * weights.mean() ** 2
        reach, most = _student(freedom) * math.sqrt(variance), 1 if is_share else math.inf
        interval = (max(-most, difference - reach), min(most, difference + reach))
    return Change(
        first=weights @ first,
        second=weights @ second,
        difference=difference,
        interval=interval,
        count=len(first),
    )


def _student(freedom: int) -> float:
    """The 97.5th percentile of Student's t: exact for 1, and else by Fisher's expansion."""
    if freedom == 1:
        return math.tan(0.475 * math.pi)
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _Z + math.fsum(term / freedom**power for power, term in enumerate(terms, 1))


def _worst_cells(
    first: Answers, second: Answers, on: Callable[[Array], Change]
) -> dict[str, Change]:
    """Each model's worst cell, with how the other does there."""
    found = {}
    for answers in (first, second):
        if worst := worst_cell(answers):
            label, factor, value = worst["label"], worst["factor"], worst["value"]
            members = dict(cells(answers))[label, factor, value]
            found[f"worst_cell ({label}, {factor} {value})"] = on(members)
    return found


def _kind(target: Target) -> str:
    return target.kind + (f"={target.period:g}" if target.period else "")


def _named(answers: Answers, values: Array) -> Array:
    """Two models number their classes differently."""
    classes = np.array(answers.target.classes, object)
    return classes[values.astype(int)] if len(classes) else values
