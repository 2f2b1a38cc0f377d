"""Whole data sets through a model, in constant memory and on all cores."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress, tee
from typing import Any

import numpy as np
import pyarrow as pa

from npga.inputs.cells import text
from npga.inputs.names import is_identifier, may_count_rows
from npga.inputs.reading import Broken, BrokenFilesError, Reader
from npga.inputs.sources import Chunk, Source
from npga.inputs.spec import Array, Target
from npga.machine import map_in_order
from npga.runtime.journal import Journal, sample_keys
from npga.runtime.model import Model
from npga.runtime.predictions import check_novelty, predicted_values, split_outputs, with_known
from npga.store.manifest import KNOWN, factor_output, more_output

_OUR_COLUMNS = re.compile(r"code(_\d+)?|probability_.*")
"""The writers find the matrices by these names."""


@dataclass(frozen=True)
class Task:
    chunk: Chunk
    wanted: Array
    """A mask of the rows that are still to be computed."""
    outputs: tuple[str, ...]


type Done = tuple[list[Array], Broken]
type Workers = Callable[[Job, Iterable[Task]], Iterator[Done]]


@dataclass(frozen=True)
class Result:
    chunk: Chunk
    intact: Array
    """A mask of the chunk's rows that could be read."""
    outputs: list[Array]
    """For those rows."""

    @property
    def rows(self) -> Array:
        return self.chunk.start + np.flatnonzero(self.intact)


def on_all_cores(job: Job, tasks: Iterable[Task]) -> Iterator[Done]:
    return map_in_order(job.run, tasks)


@dataclass(frozen=True)
class Job:
    """One source bound to one model."""

    model: Model
    reader: Reader
    keys: tuple[str, ...]
    """The input's columns that tell one row from another: files and identifiers."""
    skip_broken: bool = False
    broken: Broken = field(default_factory=dict)
    """What has been found so far."""
    novelty: float = KNOWN
    """The most at which a sample is called known."""

    @classmethod
    def bind(
        cls, model: Model, source: Source, skip_broken: bool = False, novelty: float | None = None
    ) -> Job:
        most = check_novelty(model.manifest, novelty)
        reader, roles = Reader.bind(source, model.spec), model.manifest.roles
        files = reader.columns if model.spec.kind == "images" else ()
        named = (
            name
            for name in source.names
            if roles.get(name) == "identifier"
            or (name not in reader.columns and (is_identifier(name) or may_count_rows(name)))
        )
        return cls(model, reader, tuple(dict.fromkeys([*files, *named])), skip_broken, novelty=most)

    def results(
        self,
        outputs: tuple[str, ...],
        workers: Workers = on_all_cores,
        journal: Journal | None = None,
    ) -> Iterator[Result]:
        """Broken files are an error only at the end, so that one run finds them all."""
        planned, ahead = tee(self._plan(outputs, journal))
        intact_rows = 0
        done = workers(self, (task for task, _ in ahead))
        for (computed, broken), (task, keys) in zip(done, planned, strict=True):
            self.broken.update(broken)
            intact = np.ones(len(task.chunk), bool)
            intact[[row - task.chunk.start for row in broken]] = False
            if journal is not None:
                computed = journal.complete(list(compress(keys, intact)), computed)
            if intact.any():
                yield Result(task.chunk, intact, computed)
            elif not (intact_rows or self.skip_broken):
                break
            intact_rows += int(intact.sum())
        if self.broken and not (self.skip_broken and intact_rows):
            raise BrokenFilesError(self.broken, is_all=not intact_rows)

    def run(self, task: Task) -> Done:
        samples, broken = self.reader.read_intact(task.chunk, task.wanted)
        results = self.model.run(samples, task.outputs) if len(samples) else []
        with self.reader.naming_rows(task.chunk):
            self.model.check_finite(results)
        return results, broken

    def table(self, result: Result, is_code: bool) -> pa.RecordBatch:
        """The rows of an output file: the code, or else the predictions."""
        if is_code:
            return self._traced(result, {"code": _as_column(result.outputs[0])})
        manifest = self.model.manifest
        labels, factors, others = split_outputs(manifest, result.outputs)
        columns: dict[str, Any] = {}
        if manifest.label:
            columns["label"] = _predicted(manifest.label, labels[0])
        if manifest.classes:
            columns["probability"] = labels[0].max(axis=1)
            for name, column in zip(manifest.classes, labels[0].T, strict=True):
                columns[f"probability_{name}"] = column
        for label, output in zip(manifest.labels, labels, strict=True) if labels[1:] else ():
            columns[more_output(label.name)] = _predicted(label, output)
        for factor, output in zip(manifest.factors, factors, strict=True):
            columns[factor_output(factor.name)] = _predicted(factor, output)
        further = {
            name: _as_column(each) for name, each in with_known(others, self.novelty).items()
        }
        return self._traced(result, columns | further)

    def _plan(
        self, outputs: tuple[str, ...], journal: Journal | None
    ) -> Iterator[tuple[Task, list[bytes]]]:
        for chunk in self.reader.chunks():
            keys = [] if journal is None else sample_keys(self.reader, chunk)
            wanted = np.ones(len(chunk), bool) if journal is None else journal.lacks(keys)
            yield Task(chunk, wanted, outputs), keys

    def _traced(self, result: Result, results: dict[str, Any]) -> pa.RecordBatch:
        model, chunk = self.model, result.chunk
        rows = result.rows + 1
        origin = {
            "model": pa.repeat(model.reference, len(rows)),
            "fingerprint": pa.repeat(model.fingerprint, len(rows)),
        }
        taken = {"row", *origin, *results}
        keys = {
            f"input_{key}" if key in taken or _OUR_COLUMNS.fullmatch(key) else key: list(
                compress(text(chunk, key), result.intact)
            )
            for key in self.keys
        }
        return pa.record_batch({"row": rows} | keys | origin | results)


def _predicted(target: Target, output: Array) -> list[str] | Array:
    """A number stays float32, which a CSV file spells without spurious digits."""
    return predicted_values(target, output) if target.classes else output


def _as_column(output: Array) -> pa.Array:
    values = pa.array(output.ravel())
    return values if output.ndim == 1 else pa.FixedSizeListArray.from_arrays(values, output[0].size)
