"""The exported graph: normalisation, the encoder and the readouts. No GP, decoder or noise."""

from collections import defaultdict

import numpy as np
import torch

from npga.errors import TrainingError
from npga.inputs.spec import Array
from npga.runtime.sessions import open_session
from npga.store.manifest import factor_output, part_value
from npga.training.ensemble import Ensemble
from npga.training.graph import Graph

_BATCH_SIZES = (1, 2, 7, 32)
CHECKED_ROWS = sum(_BATCH_SIZES)
_TOLERANCE = 2e-3


@torch.no_grad()
def build_graph(ensemble: Ensemble, int8: bool = False) -> bytes:
    graph, targets = Graph(ensemble.main.spec), ensemble.main.context.data.targets

    def joined(pieces: list[str]) -> str:
        return graph.op("Concat", *pieces, axis=1) if len(pieces) > 1 else pieces[0]

    pieces = defaultdict(list)
    for member in ensemble.members:
        own = member.final.network.parts
        for name, piece in zip(own, member.encoder.emit(graph, own, int8), strict=True):
            pieces[name].append(piece)
    parts = [
        graph.named(joined(pieces[name]), part_value(name), part.stop - part.start, output=False)
        for name, part in ensemble.parts.items()
    ]
    codes = graph.named(joined(parts), "codes", len(ensemble.readouts[0].weight))
    names = ["probabilities", *(factor_output(factor.target.name) for factor in targets[1:])]
    for name, observed, readout in zip(names, targets, ensemble.readouts, strict=True):
        raw = graph.op("Gemm", codes, readout.weight, readout.bias)
        graph.named(observed.emit(graph, raw), name, len(observed.target.classes) or None)
    return graph.serialise()


def verify(graph: bytes, ensemble: Ensemble, samples: Array) -> None:
    """Fail unless onnxruntime gives torch's answers for real rows, at several batch sizes."""
    session, expected = open_session(graph), ensemble.encode(samples)
    if isinstance(session.get_inputs()[0].shape[0], int):
        raise TrainingError("the exported graph has a fixed batch size")
    batches = np.split(samples, np.cumsum(_BATCH_SIZES))
    runs = [session.run(None, {"x": batch}) for batch in batches if len(batch)]
    codes, *outputs = (np.concatenate(pieces) for pieces in zip(*runs, strict=True))
    found = torch.from_numpy(codes).to(expected.device)
    _check("codes", float((found - expected).abs().max() / expected.abs().max().clamp(min=1e-6)))
    targets = ensemble.main.context.data.targets
    for observed, readout, output in zip(targets, ensemble.readouts, outputs, strict=False):
        _check(observed.target.name, observed.gap(output, observed.predict(readout(found).cpu())))


def _check(name: str, gap: float) -> None:
    if not gap <= _TOLERANCE:
        raise TrainingError(f"the exported graph differs from torch in {name!r}, by {gap:.2%}")
