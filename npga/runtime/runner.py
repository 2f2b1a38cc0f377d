"""A model's graphs, run for just the values that are asked for."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from onnxruntime import InferenceSession

from npga.inputs.spec import Array
from npga.runtime.sessions import cut
from npga.store.manifest import CLIPPED, Manifest, Precision, part_value

_WORTH_A_SESSION = 0.75
"""A part gets a session of its own if it needs less than this share of the codes' weights."""


@dataclass(frozen=True)
class _Route:
    session: InferenceSession
    may_clip: bool
    units: slice | None = None
    """Where a part is taken from the whole code."""


class Runner:
    """One precision's sessions, each opened on first use. Thread-safe."""

    def __init__(
        self,
        manifest: Manifest,
        read: Callable[[Precision], bytes],
        start: Callable[[bytes], InferenceSession],
        precision: Precision,
    ) -> None:
        self._read, self._start, self._precision = read, start, precision
        self._parts = {part_value(name): slice(*units) for name, units in manifest.parts.items()}
        self._exact = Runner(manifest, read, start, "float32") if precision == "int8" else None
        self._routes: dict[str | None, _Route] = {}
        self._opening = threading.RLock()

    def open(self, outputs: Sequence[str]) -> None:
        """Read from the disk now all that `run` could need for these outputs."""
        if self._route(outputs).may_clip and self._exact:
            self._exact.open(outputs)

    def run(self, batch: Array, outputs: Sequence[str]) -> list[Array]:
        route = self._route(outputs)
        wanted = ["codes"] if route.units else list(outputs)
        results = route.session.run(wanted + [CLIPPED] * route.may_clip, {"x": batch})
        if route.units:
            results[0] = np.ascontiguousarray(results[0][:, route.units])
        if route.may_clip and (clipped := results.pop()).any() and self._exact:
            for result, exact in zip(
                results, self._exact.run(batch[clipped], outputs), strict=True
            ):
                result[clipped] = exact
        return list(results)

    def _route(self, outputs: Sequence[str]) -> _Route:
        alone = len(outputs) == 1 and (outputs[0] == "codes" or outputs[0] in self._parts)
        if (only := outputs[0] if alone else None) not in self._routes:
            with self._opening:
                if only not in self._routes:
                    self._routes[only] = self._open(only)
        return self._routes[only]

    def _open(self, only: str | None) -> _Route:
        whole = self._read(self._precision)
        graph = cut(whole, [only]) if only else whole
        if only in self._parts and len(graph) > _WORTH_A_SESSION * len(cut(whole, ["codes"])):
            codes = self._route(["codes"])
            return _Route(codes.session, codes.may_clip, self._parts[only])
        session = self._start(graph)
        return _Route(session, any(output.name == CLIPPED for output in session.get_outputs()))
