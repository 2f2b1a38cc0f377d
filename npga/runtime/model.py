"""A model folder, loaded into this process."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
from onnxruntime import InferenceSession

from npga.errors import InputError, NpgaError
from npga.inputs.batches import to_batches
from npga.inputs.names import listing
from npga.inputs.pixels import refuse
from npga.inputs.spec import Array
from npga.machine import cpu_count, map_in_order
from npga.runtime.predictions import Prediction, check_novelty, predictions
from npga.runtime.runner import Runner
from npga.runtime.sessions import CPU, Device, choose_provider, open_session
from npga.store.manifest import (
    GRAPHS,
    REPORT,
    SUMMARY,
    Precision,
    damaged,
    part_value,
    read_checked,
    read_manifest,
)
from npga.store.versions import Store, titled

_RUN_BYTES = 1 << 20
"""The input of one run. onnxruntime keeps the memory of its largest run for good."""
_RUN_ROWS, _RUN_MS = 256, 50
"""The service lets other requests in between runs."""
_AMPLE_ROWS, _AMPLE_MS = 8, 6
"""For a thread, these spread a run's fixed costs. More would only fall out of its cache."""


def load(
    model: str | os.PathLike[str],
    *,
    models: str | os.PathLike[str] | None = None,
    device: Device = "auto",
    precision: Precision | Literal["auto"] = "auto",
    threads: int | None = None,
) -> Model:
    """Load a version's folder, or NAME or NAME:VERSION from the store `models`."""
    store = Store(Path(models or os.environ.get("NPGA_MODELS", "models")))
    return Model(store.locate(model), choose_provider(device), precision, threads)


class Model:
    """Encodes and classifies paths, bytes, PIL images, arrays and data frames. Thread-safe."""

    def __init__(
        self,
        folder: Path,
        provider: str = CPU,
        precision: Precision | Literal["auto"] = "auto",
        threads: int | None = None,
        files: Mapping[str, bytes] | None = None,
    ) -> None:
        self.folder, self.provider, self._threads, self._files = folder, provider, threads, files
        self.manifest = read_manifest(folder, files)
        self.spec, self.fingerprint = self.manifest.input, self.manifest.fingerprint
        numbered = folder.name.isascii() and folder.name.isdigit()
        self.name = folder.parent.name if numbered else folder.name
        self.version = int(folder.name) if numbered else None
        self.reference = f"{self.name}:{self.version}" if numbered else self.name
        has_int8 = GRAPHS["int8"] in self.manifest.checksums
        if precision == "auto":
            precision = "int8" if has_int8 and provider == CPU else "float32"
        if precision == "int8" and not has_int8:
            raise InputError(f"model {self.name!r} has no int8 graph; use precision auto")
        self.precision: Precision = precision
        self.row_bytes = int(np.prod(self.spec.shape)) * self.spec.dtype.itemsize
        self.lanes = (threads or cpu_count()) if provider == CPU else 1
        """How many runs are worth making at once. Samples share cores better than products do."""
        self.run_rows = max(1, min(_RUN_BYTES // self.row_bytes, self._rows_in_time(), _RUN_ROWS))
        self._runner = self._new_runner(threads)
        self._lane_runner = self._new_runner(1) if self.lanes > 1 else self._runner
        for name in self.manifest.checksums.keys() - {REPORT}:
            self.read(name)

    def __repr__(self) -> str:
        return f"<npga.Model {self.reference} {self.precision}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.folder, self.provider, self.precision, self._threads, self._files)

    def encode(self, inputs: Any, *, part: str | None = None) -> Array:
        """The (N, J) float32 codes, or just one part of them."""
        return self._matrix(inputs, self.code_output(part), self.width(part))

    def probabilities(self, inputs: Any) -> Array:
        """(N, C) calibrated probabilities, in the order of `manifest.classes`."""
        return self._matrix(inputs, "probabilities", len(self.classes))

    def classify(self, inputs: Any, *, novelty: float | None = None) -> list[Prediction]:
        """For each sample, its label, every class's probability, the factors and its novelty.

        A sample is `known` up to a novelty of 0.95, or of the one that is given.
        """
        most = check_novelty(self.manifest, novelty)
        results = self._run_inputs(inputs, self.readouts)
        return [row for each in results for row in predictions(self.manifest, each, novelty=most)]

    @cached_property
    def readouts(self) -> tuple[str, ...]:
        """The outputs that a prediction is made from."""
        if len(self.manifest.outputs) == 1:
            raise InputError(f"model {self.name!r} is a plain backbone, which gives only codes")
        return tuple(output.name for output in self.manifest.outputs[1:])

    @property
    def classes(self) -> tuple[str, ...]:
        if not self.manifest.classes:
            raise InputError(f"model {self.name!r} has no classes, and so no probabilities")
        return self.manifest.classes

    def code_output(self, part: str | None) -> str:
        if part is not None and part not in self.manifest.parts:
            parts = listing(self.manifest.parts)
            raise InputError(f"the code has no such part; its parts are {parts}")
        return "codes" if part is None or len(self.manifest.parts) == 1 else part_value(part)

    def width(self, part: str | None = None) -> int:
        start, stop = (0, self.manifest.units) if part is None else self.manifest.parts[part]
        return stop - start

    def read(self, name: str) -> bytes:
        """One of the model's files, if it is still the one that the manifest describes."""
        return self._files[name] if self._files else read_checked(self.folder, self.manifest, name)

    def summary(self) -> bytes:
        """The training report, without any sample or file name."""
        if SUMMARY in self.manifest.checksums:
            return titled(self.read(SUMMARY), self.reference)
        # Format 1 has only the owner's page. Pictures of filters can show samples too.
        private = rb"(?s)<h2>(The most confident mistakes|First-layer filters)</h2>.*?</div>"
        return titled(re.sub(private, b"", self.read(REPORT)), self.reference)

    def warm(self) -> None:
        """Do now all that a request could have to wait for, so that none reads the disk."""
        parts = ((self.code_output(part),) for part in self.manifest.parts)
        readouts = [self.readouts] if self.manifest.outputs[1:] else []
        for outputs in (("codes",), *parts, *readouts):
            for runner in {self._runner, self._lane_runner}:
                runner.open(outputs)
                runner.run(np.zeros((1, *self.spec.shape), self.spec.dtype), outputs)

    def run(self, batch: Array, outputs: Sequence[str], alone: bool = True) -> list[Array]:
        """The graph's outputs for a batch that already has its input's shape and type.

        A run that is `alone` takes all the threads, and any other takes one.
        """
        runner = self._runner if alone else self._lane_runner
        if len(batch) <= self.run_rows:
            return runner.run(batch, outputs)
        starts = range(0, len(batch), self.run_rows)
        runs = [runner.run(batch[at : at + self.run_rows], outputs) for at in starts]
        return [np.concatenate(pieces) for pieces in zip(*runs, strict=True)]

    def check_finite(self, results: Sequence[Array], start: int = 0) -> None:
        """Pixels are bounded, but a row of huge numbers can overflow float32 on its way."""
        if self.spec.kind == "rows":
            for result in results:
                finite = np.isfinite(result).reshape(len(result), -1).all(axis=1)
                refuse(~finite, "the values are too large for this model", start)

    def _rows_in_time(self) -> int:
        if not (cost := self.manifest.cost) or self.provider != CPU:
            return _RUN_ROWS
        ample = self.lanes * max(_AMPLE_ROWS, _AMPLE_MS / cost.inference_ms)
        return int(min(ample, _RUN_MS / cost.inference_ms))

    def _matrix(self, inputs: Any, output: str, width: int) -> Array:
        pieces = [result[0] for result in self._run_inputs(inputs, (output,))]
        return np.concatenate(pieces or [np.empty((0, width), np.float32)])

    def _run_inputs(self, inputs: Any, outputs: Sequence[str]) -> Iterator[list[Array]]:
        start, batches = 0, to_batches(inputs, self.spec, self.run_rows)
        lanes = self.lanes if self.manifest.is_dear else 1
        first = list(islice(batches, 2))
        run = partial(self.run, outputs=outputs, alone=lanes == 1 or len(first) < 2)
        for results in map_in_order(run, chain(first, batches), lanes):
            self.check_finite(results, start)
            start += len(results[0])
            yield results

    def _new_runner(self, threads: int | None) -> Runner:
        start = partial(self._start, threads)
        return Runner(self.manifest, lambda p: self.read(GRAPHS[p]), start, self.precision)

    def _start(self, threads: int | None, graph: bytes) -> InferenceSession:
        try:
            return open_session(graph, self.provider, threads)
        except NpgaError, MemoryError:
            raise
        except Exception as error:  # onnxruntime's errors share no base class.
            raise damaged(self.folder, f"onnxruntime cannot load it: {error}") from error
