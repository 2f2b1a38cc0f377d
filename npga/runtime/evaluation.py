"""How well a model does on labelled data."""

from collections.abc import Callable
from typing import Any
from unicodedata import normalize

import numpy as np

from npga.errors import InputError
from npga.inputs.cells import names, numbers
from npga.inputs.names import LABEL_NAMES, find_columns, fold, listing
from npga.inputs.sources import Chunk, Source
from npga.inputs.spec import Array, Target
from npga.runtime.bulk import Job


def evaluate(job: Job, advance: Callable[[int], None] = lambda _rows: None) -> dict[str, Any]:
    """Accuracy on the labelled rows, and the error on each factor that the data has."""
    manifest, source = job.model.manifest, job.reader.source
    label = _label_column(source, manifest.label.name)
    present = {fold(name): name for name in source.names}
    factors = {
        i: present[key] for i, f in enumerate(manifest.factors) if (key := fold(f.name)) in present
    }
    totals = np.zeros((2 + len(factors), 2))  # For each measure: its sum, and its count.
    unknown: set[str] = set()
    classes = set(_classes(manifest.label))
    for result in job.results(job.model.readouts):
        chunk = Chunk(result.chunk.start, result.chunk.table.filter(result.intact))
        probabilities, *outputs = result.outputs
        labels = names(source, chunk, label)
        unknown.update(list(set(labels) - classes - {""})[: max(0, 100 - len(unknown))])
        hits = 1 - _errors(source, chunk, label, manifest.label, probabilities)
        measures = [hits, np.where(np.isnan(hits), np.nan, probabilities.max(axis=1))]
        measures += [
            _errors(source, chunk, name, manifest.factors[i], outputs[i])
            for i, name in factors.items()
        ]
        totals += [(np.nansum(values), np.count_nonzero(~np.isnan(values))) for values in measures]
        advance(len(chunk))
    if not totals[0, 1] or (unknown and not totals[0, 0]):
        raise InputError(
            f"no row of {source.name} has one of the model's classes in column {label!r}: "
            f"{listing(manifest.label.classes)}"
        )
    accuracy, confidence, *errors = (
        total / count if count else None for total, count in totals.tolist()
    )
    return {
        "accuracy": accuracy,
        "count": int(totals[0, 1]),
        "confidence": confidence,
        "unknown_classes": sorted(unknown),
        "factor_errors": {
            manifest.factors[i].name: e for i, e in zip(factors, errors, strict=True)
        },
        "model": job.model.name,
        "version": job.model.version,
        "fingerprint": job.model.fingerprint,
        "precision": job.model.precision,
    }


def _label_column(source: Source, trained_on: str) -> str:
    """The model's own label column, or the source's: class folders call theirs `label`."""
    folded = [fold(name) for name in source.names]
    usual = [name for name in LABEL_NAMES if name in folded]
    if fold(trained_on) not in folded and (source.columns.label or len(usual) == 1):
        trained_on = source.columns.label or usual[0]
    return find_columns([trained_on], source.names)[0]


def _errors(source: Source, chunk: Chunk, column: str, target: Target, output: Array) -> Array:
    """For each row: 1 if misclassified, or the absolute error; NaN if the truth is missing."""
    if target.classes:
        truth = np.array(names(source, chunk, column))
        wrong: Array = truth != np.array(_classes(target))[output.argmax(axis=1)]
        return np.where(truth == "", np.nan, wrong)
    return target.distance(output, numbers(source, chunk, column))


def _classes(target: Target) -> list[str]:
    return [normalize("NFC", name) for name in target.classes]
