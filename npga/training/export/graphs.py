"""The exported graph: normalisation, the encoder and the readouts. No GP, decoder or noise."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from npga.errors import TrainingError
from npga.inputs.spec import Array
from npga.runtime.sessions import open_session
from npga.store.manifest import factor_output, part_value
from npga.training.ensemble import Ensemble
from npga.training.graph import Graph
from npga.training.old_readouts import Readout

_BATCH_SIZES = (1, 2, 7, 32)
CHECKED_ROWS = sum(_BATCH_SIZES)
_TOLERANCE = 2e-3


@torch.no_grad()
def build_graph(ensemble: Ensemble, int8: bool = False) -> bytes:
    graph, readouts = Graph(ensemble.members[0].spec), ensemble.readouts

    def joined(pieces: list[str]) -> str:
        return graph.op("Concat", *pieces, axis=1) if len(pieces) > 1 else pieces[0]

    pieces = defaultdict(list)
    for member in ensemble.members:
        network = member.final.network
        x = member.backbone.emit(graph, "x") if member.backbone else "x"
        emitted = network.encoder.emit(graph, x, network.parts, int8)
        for name, piece in zip(network.parts, emitted, strict=True):
            pieces[name].append(piece)
    parts = [
        graph.named(joined(pieces[name]), part_value(name), part.stop - part.start, output=False)
        for name, part in ensemble.parts.items()
    ]
    codes = graph.named(joined(parts), "codes", len(readouts[0].weight))
    names = ["probabilities", *(factor_output(readout.target.name) for readout in readouts[1:])]
    for name, readout in zip(names, readouts, strict=True):
        graph.named(_emit_readout(graph, codes, readout), name, len(readout.target.classes) or None)
    return graph.serialise()


def verify(graph: bytes, samples: Array, codes: Tensor, readouts: Sequence[Readout]) -> None:
    """Fail unless onnxruntime gives torch's answers for real rows, at several batch sizes."""
    session = open_session(graph)
    if isinstance(session.get_inputs()[0].shape[0], int):
        raise TrainingError("the exported graph has a fixed batch size")
    batches = np.split(samples, np.cumsum(_BATCH_SIZES))
    runs = [session.run(None, {"x": batch}) for batch in batches if len(batch)]
    found = [np.concatenate(pieces) for pieces in zip(*runs, strict=True)]
    _compare("codes", found[0], codes)
    for readout, output in zip(readouts, found[1:], strict=True):
        expected = readout(torch.from_numpy(found[0]).to(codes.device))
        if readout.target.kind == "discrete":
            expected = expected.softmax(dim=1)
        elif period := readout.target.period:
            angle = output * (math.tau / period)
            output = np.stack([np.cos(angle), np.sin(angle)], axis=1)
            output *= expected.norm(dim=1, keepdim=True).cpu().numpy()
        _compare(readout.target.name, output.reshape(expected.shape), expected)


def _compare(name: str, found: Array, expected: Tensor) -> None:
    wanted = expected.cpu().numpy()
    gap = np.abs(found - wanted).max() / max(np.abs(wanted).max(), 1e-6)
    if not gap <= _TOLERANCE:
        raise TrainingError(f"the exported graph differs from torch in {name!r}, by {gap:.2%}")


def _emit_readout(graph: Graph, codes: str, readout: Readout) -> str:
    op, target = graph.op, readout.target
    raw = op("Gemm", codes, readout.weight, readout.bias)
    if target.kind == "discrete":
        return op("Softmax", raw)
    first = op("Gather", raw, np.array(0), axis=1)
    if not target.period:
        return first
    # ONNX has no atan2: it is atan(sin / cos), and half a turn more where cos is negative.
    cos, sin = op("Add", first, 1e-30), op("Gather", raw, np.array(1), axis=1)
    turns = op("Mul", op("Atan", op("Div", sin, cos)), 1 / math.tau)
    turns = op("Add", turns, op("Where", op("Less", cos, 0.0), 0.5, 1.0))
    return op("Mod", op("Mul", turns, target.period), target.period, fmod=1)
