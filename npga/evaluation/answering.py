"""A model's answers on a labelled source."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from npga.errors import InputError
from npga.evaluation.answers import Answers, Levels, errors_of
from npga.inputs.cells import holds_only_numbers, names, numbers
from npga.inputs.names import find_columns, fold, listing
from npga.inputs.sources import Count, Source, uncounted
from npga.inputs.spec import Array, Target
from npga.inputs.values import spelling_of
from npga.runtime.bulk import Job
from npga.runtime.predictions import split_outputs
from npga.store.manifest import NOVELTY

_FEW_VALUES = 20


class _Said(NamedTuple):
    """One number for each of the rows that could be read."""

    rows: Array
    best: dict[str, Array]
    """Each target's likeliest class, or its number."""
    confidence: dict[str, Array]
    novelty: Array | None


def answer(job: Job, factors: Sequence[str] = (), count: Count = uncounted) -> list[Answers]:
    """For each label that the source has, on the rows that have it. The first label is needed.

    `factors` are more columns to divide the rows by than the model's own. A model with no label
    answers only whether it knows a sample, and the source's label divides the rows too.
    """
    manifest, source, outputs = job.model.manifest, job.reader.source, job.model.readouts
    present = {fold(name): name for name in source.names}

    def read(targets: Sequence[Target]) -> dict[str, tuple[Target, Array]]:
        return {t.name: _read(source, c, t) for t in targets if (c := present.get(fold(t.name)))}

    labels = {each.name: _read_label(source, each) for each in manifest.labels[:1]}
    labels, own = labels | read(manifest.more_labels), read(manifest.factors)
    columns = (*(() if labels else source.label_columns), *find_columns(factors, source.names))
    more = {c: _read(source, c, _as_factor(source, c)) for c in columns}

    rows, best, confidence, novelty = _run(job, outputs, count)
    levels = {name: Levels.of_values(f, values[rows]) for name, (f, values) in (more | own).items()}
    errors = {name: errors_of(f, values[rows], best[name]) for name, (f, values) in own.items()}
    if novelty is not None and not labels:
        return [Answers.of_novelty(rows, novelty, job.novelty, levels, errors)]
    unknown = None if novelty is None else novelty > job.novelty
    first, *rest = (
        Answers(
            label, rows, truth[rows], best[name], confidence.get(name), levels, errors, unknown
        ).on(np.flatnonzero(~np.isnan(truth)))
        for name, (label, truth) in labels.items()
    )
    if not len(first):
        raise InputError(f"no labelled image of {source.name} can be read")
    return [first, *filter(len, rest)]


def _run(job: Job, outputs: tuple[str, ...], count: Count) -> _Said:
    manifest, pieces = job.model.manifest, []
    for result in job.results(outputs):
        labels, factors, others = split_outputs(manifest, result.outputs)
        names = (target.name for target in (*manifest.labels, *manifest.factors))
        said = dict(zip(names, (*labels, *factors), strict=True))
        best = {name: v.argmax(axis=1) if v.ndim == 2 else v for name, v in said.items()}
        confidence = {name: v.max(axis=1) for name, v in said.items() if v.ndim == 2}
        pieces.append(_Said(result.rows, best, confidence, others.get(NOVELTY)))
        count(len(result.chunk))
    return _Said(*map(_joined, zip(*pieces, strict=True)))


def _joined(pieces: Sequence[Any]) -> Any:
    if isinstance(pieces[0], dict):
        return {name: _joined([piece[name] for piece in pieces]) for name in pieces[0]}
    return None if pieces[0] is None else np.concatenate(pieces)


def _read_label(source: Source, label: Target) -> tuple[Target, Array]:
    """From the model's own label column, or the source's: class folders call theirs `label`."""
    name = label.name
    if fold(name) not in map(fold, source.names) and len(usual := source.label_columns) == 1:
        [name] = usual
    [column] = find_columns([name], source.names)
    found, truth = _read(source, column, label)
    if not (truth < len(label.classes) if label.classes else np.isfinite(truth)).any():
        wanted = f"one of the model's classes ({listing(label.classes)})"
        raise InputError(
            f"no row of {source.name} has {wanted if label.classes else 'a value'} "
            f"in column {column!r}"
        )
    return found, truth


def _as_factor(source: Source, column: str) -> Target:
    values: Any = numbers(source, source.head, column) if holds_only_numbers(source, column) else []
    return Target(
        name=column, kind="continuous" if len(np.unique(values)) > _FEW_VALUES else "discrete"
    )


def _read(source: Source, column: str, target: Target) -> tuple[Target, Array]:
    """The target, with any classes that are new to it, and each row's value or NaN."""
    if not target.classes and target.kind != "discrete":
        return target, np.concatenate([numbers(source, chunk, column) for chunk in source.chunks()])
    classes = {normalize("NFC", name): i for i, name in enumerate(target.classes)}
    spellings = {spelling_of(name): i for name, i in classes.items()}

    @cache
    def place(cell: str) -> float:
        if cell not in classes and spelling_of(cell) in spellings:
            return spellings[spelling_of(cell)]
        return classes.setdefault(cell, len(classes)) if cell else np.nan

    cells = (cell for chunk in source.chunks() for cell in names(source, chunk, column))
    values = np.fromiter(map(place, cells), float)
    return target.model_copy(update={"classes": tuple(classes)}), values
