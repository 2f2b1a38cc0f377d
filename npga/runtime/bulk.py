"""Whole data sets through a model, in constant memory and on all cores."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from npga.inputs.cells import text
from npga.inputs.names import is_identifier, may_count_rows
from npga.inputs.reading import Reader
from npga.inputs.sources import Chunk, Source
from npga.inputs.spec import Array
from npga.machine import map_in_order
from npga.runtime.model import Model
from npga.runtime.predictions import predicted_values, split_outputs

_OUR_COLUMNS = re.compile(r"code(_\d+)?|probability_.*")
"""The writers find the matrices by these names."""


@dataclass(frozen=True)
class Job:
    """One source bound to one model. Its methods take a chunk to the rows of an output file."""

    model: Model
    reader: Reader
    keys: tuple[str, ...]
    """The input's columns that tell one row from another: files and identifiers."""

    @classmethod
    def bind(cls, model: Model, source: Source) -> Job:
        reader, roles = Reader.bind(source, model.spec), model.manifest.roles
        files = reader.columns if model.spec.kind == "images" else ()
        named = (
            name
            for name in source.names
            if roles.get(name) == "identifier"
            or (name not in reader.columns and (is_identifier(name) or may_count_rows(name)))
        )
        return cls(model, reader, tuple(dict.fromkeys([*files, *named])))

    def tables(self, code: str | None) -> Iterator[pa.RecordBatch]:
        return map_in_order(lambda chunk: self.table(chunk, code), self.reader.chunks())

    def table(self, chunk: Chunk, code: str | None) -> pa.RecordBatch:
        """The graph's value `code` for each row or, without one, the predictions."""
        if code is None:
            return self._predictions(chunk)
        [codes] = self.run(chunk, [code])
        return self._traced(chunk, {"code": _as_column(codes)})

    def _predictions(self, chunk: Chunk) -> pa.RecordBatch:
        manifest = self.model.manifest
        outputs = self.run(chunk, self.model.readouts)
        probabilities, factors, others = split_outputs(manifest, outputs)
        columns: dict[str, Any] = {
            "label": predicted_values(manifest.label, probabilities),
            "probability": probabilities.max(axis=1),
        }
        for name, column in zip(manifest.label.classes, probabilities.T, strict=True):
            columns[f"probability_{name}"] = column
        for factor, output in zip(manifest.factors, factors, strict=True):
            columns[f"factor_{factor.name}"] = predicted_values(factor, output)
        return self._traced(chunk, columns | {name: _as_column(o) for name, o in others.items()})

    def run(self, chunk: Chunk, outputs: Sequence[str]) -> list[Array]:
        results = self.model.run(self.reader.read(chunk), outputs)
        with self.reader.naming_rows(chunk):
            self.model.check_finite(results)
        return results

    def _traced(self, chunk: Chunk, results: dict[str, Any]) -> pa.RecordBatch:
        model = self.model
        origin = {
            "model": pa.repeat(model.reference, len(chunk)),
            "fingerprint": pa.repeat(model.fingerprint, len(chunk)),
        }
        taken = {"row", *origin, *results}
        keys = {
            f"input_{key}" if key in taken or _OUR_COLUMNS.fullmatch(key) else key: text(chunk, key)
            for key in self.keys
        }
        rows = {"row": np.arange(len(chunk)) + chunk.start + 1}
        return pa.record_batch(rows | keys | origin | results)


def _as_column(output: Array) -> pa.Array:
    values = pa.array(output.ravel())
    return values if output.ndim == 1 else pa.FixedSizeListArray.from_arrays(values, output[0].size)
