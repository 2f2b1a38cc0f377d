"""A model's answers on a labelled source."""

from collections.abc import Sequence
from functools import cache
from typing import Any
from unicodedata import normalize

import numpy as np

from npga.errors import InputError
from npga.evaluation.answers import Answers, Levels, errors_of
from npga.inputs.cells import holds_only_numbers, names, numbers
from npga.inputs.names import LABEL_NAMES, find_columns, fold, listing
from npga.inputs.sources import Count, Source, uncounted
from npga.inputs.spec import Array, Target
from npga.inputs.values import spelling_of
from npga.runtime.bulk import Job
from npga.runtime.predictions import split_outputs, with_known
from npga.store.manifest import NOVELTY

_FEW_VALUES = 20


def answer(job: Job, factors: Sequence[str] = (), count: Count = uncounted) -> Answers:
    """On the labelled rows. `factors` are more columns to divide them by than the model's own."""
    manifest, source = job.model.manifest, job.reader.source
    if not manifest.label:
        raise InputError(f"model {job.model.name!r} has no label to be judged on")
    column = _label_column(source, manifest.label.name)
    label, truth = _read(source, column, manifest.label)
    if not (truth < len(manifest.label.classes) if label.classes else np.isfinite(truth)).any():
        wanted = f"one of the model's classes ({listing(manifest.label.classes)})"
        raise InputError(
            f"no row of {source.name} has {wanted if label.classes else 'a value'} "
            f"in column {column!r}"
        )
    present = {fold(name): name for name in source.names}
    own = {
        f.name: _read(source, c, f) for f in manifest.factors if (c := present.get(fold(f.name)))
    }
    more = {c: _read(source, c, _as_factor(source, c)) for c in find_columns(factors, source.names)}

    rows, said = _run(job, count)
    labelled = ~np.isnan(truth[rows])
    rows, said = rows[labelled], {name: values[labelled] for name, values in said.items()}
    if not len(rows):
        raise InputError(f"no labelled image of {source.name} can be read")
    return Answers(
        label,
        rows,
        truth[rows],
        said["label"],
        said.get("confidence"),
        {name: Levels.of_values(f, values[rows]) for name, (f, values) in (more | own).items()},
        {n: errors_of(f, values[rows], said[f"factor {n}"]) for n, (f, values) in own.items()},
        said.get("unknown"),
    )


def _run(job: Job, count: Count) -> tuple[Array, dict[str, Array]]:
    """The rows that could be read, and one number a row for each thing that the model says."""
    manifest, rows, pieces = job.model.manifest, [], []
    for result in job.results(job.model.readouts):
        (label, *_), factors, others = split_outputs(manifest, result.outputs)
        said = {"label": _best(label)}
        if NOVELTY in others:
            said["unknown"] = ~with_known(others, job.novelty)["known"]
        if manifest.classes:
            said["confidence"] = label.max(axis=1)
        for factor, output in zip(manifest.factors, factors, strict=True):
            said[f"factor {factor.name}"] = _best(output)
        pieces.append(said)
        rows.append(result.rows)
        count(len(result.chunk))
    joined = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    return np.concatenate(rows), joined


def _best(output: Array) -> Array:
    return np.asarray(output.argmax(axis=1) if output.ndim == 2 else output)


def _label_column(source: Source, trained_on: str) -> str:
    """The model's own label column, or the source's: class folders call theirs `label`."""
    folded = [fold(name) for name in source.names]
    usual = [name for name in LABEL_NAMES if name in folded]
    if fold(trained_on) not in folded and (source.columns.label or len(usual) == 1):
        trained_on = source.columns.label or usual[0]
    return find_columns([trained_on], source.names)[0]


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
