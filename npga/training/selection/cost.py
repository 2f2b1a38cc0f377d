"""What a sample costs to serve on one core, and the user's limit on that."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from npga.errors import InputError
from npga.inputs.spec import Array, InputSpec
from npga.runtime.sessions import open_session
from npga.store.manifest import Cost
from npga.training.backbones.published import unload
from npga.training.config import Recipe
from npga.training.data.dataset import Dataset
from npga.training.data.rows import Split, at_most
from npga.training.graph import Graph
from npga.training.run.checkpoints import digest
from npga.training.run.context import Context
from npga.training.selection.folds import fit_fold

_TIMED_FILES, _TIMED_RUNS = 15, 12
_MANY_TICKS = 0.1
_READOUTS = 1.04
"""Room for what a graph holds beside its encoder."""


@dataclass
class Limit:
    """The most milliseconds that a recipe may cost, if there is a most."""

    ms: float | None
    least_refused: float = math.inf

    def allows(self, context: Context, recipe: Recipe) -> bool:
        if self.ms is None:
            return True
        key = f"cost-{digest(recipe.model_dump_json())}"
        if (cost := context.settle(key, _untrained_ms(context, recipe))) > self.ms:
            self.least_refused = min(self.least_refused, cost)
            unload(context)
        return cost <= self.ms

    def refusal(self) -> InputError:
        return InputError(
            f"--max-ms {self.ms:g} is too little: the cheapest recipe that suits this data and "
            f"these settings costs {self.least_refused:.3g} ms a sample here"
        )


def measure(data: Dataset, spec: InputSpec, graph: bytes) -> Cost:
    """A table's row comes with no file to decode."""
    decoders = list(data.each(spec, at_most(np.arange(len(data)), _TIMED_FILES)))
    times = [_least_ms(decode, 2) for decode in decoders] if spec.kind == "images" else [0]
    return Cost(
        decoding_ms=statistics.median(times),
        inference_ms=inference_ms(graph, decoders[0]()),
    )


def inference_ms(graph: bytes, sample: Array) -> float:
    session = open_session(graph, threads=1)
    return _least_ms(lambda: session.run(None, {"x": sample}), _TIMED_RUNS)


@torch.no_grad()
def _untrained_ms(context: Context, recipe: Recipe) -> float:
    """A graph's time does not depend on its weights."""
    rows = Split(at_most(np.arange(len(context.data)), _TIMED_FILES), np.arange(0))
    with torch.enable_grad():
        network = fit_fold(context, recipe.changed({"steps": 0, "teacher": None}), rows).network
    encoder = network.encoder
    graph = Graph(spec := encoder.served_spec(context, recipe))
    pieces = encoder.emit(graph, network.parts, encoder.has_int8)
    graph.named(graph.op("Concat", *pieces, axis=1), "codes", encoder.units)
    return _READOUTS * measure(context.data, spec, graph.serialise()).ms


def _least_ms(work: Callable[[], object], runs: int) -> float:
    """Other processes lengthen a run on the clock. A thread's own time may tick only coarsely."""
    times, own = [], time.thread_time()
    for _ in range(runs):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    own = time.thread_time() - own
    return 1e3 * min(*times, own / runs if own > _MANY_TICKS else math.inf)
