"""The exported graph: normalisation, the encoder and the readouts. No GP, decoder or noise."""

from collections import defaultdict

import numpy as np
import torch

from npga.errors import TrainingError
from npga.inputs.spec import Array
from npga.runtime.sessions import open_session
from npga.store.manifest import KNOWN, NOVELTY, factor_output, label_output, more_output, part_value
from npga.training.ensemble import Ensemble
from npga.training.graph import Graph
from npga.training.readouts.linear import Readout
from npga.training.readouts.novelty import emit_doubted
from npga.training.targets.base import Observed

_BATCH_SIZES = (1, 2, 7, 32)
CHECKED_ROWS = sum(_BATCH_SIZES)
_TOLERANCE = 2e-3


@torch.no_grad()
def build_graph(ensemble: Ensemble, int8: bool = False) -> bytes:
    graph, data = Graph(ensemble.main.spec), ensemble.main.context.data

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
    novelty, doubt = ensemble.novelty.emit(graph)
    for name, observed, readout in _outputs(ensemble):
        answer = observed.emit(graph, graph.op("Gemm", codes, readout.weight, readout.bias))
        if observed.target.classes and observed in data.labels:
            answer = emit_doubted(graph, answer, doubt, observed.mean)
        graph.named(answer, name, len(observed.target.classes) or None)
    graph.named(novelty, NOVELTY, None)
    return graph.serialise()


def verify(graph: bytes, ensemble: Ensemble, samples: Array) -> None:
    """Fail unless onnxruntime gives torch's answers for real rows, at several batch sizes."""
    expected = ensemble.encode(samples)
    outputs = check_codes(graph, samples, expected.cpu().numpy())
    found = torch.from_numpy(outputs["codes"]).to(expected.device)
    usual = (outputs[NOVELTY] <= KNOWN).tolist()  # The others' probabilities may have been doubted.
    for name, observed, readout in _outputs(ensemble) if any(usual) else ():
        predicted = observed.predict(readout(found).cpu()[usual])
        _check(name, observed.gap(outputs[name][usual], predicted))


def check_codes(graph: bytes, samples: Array, expected: Array) -> dict[str, Array]:
    """All the graph's outputs, if its codes are as expected."""
    session = open_session(graph)
    if isinstance(session.get_inputs()[0].shape[0], int):
        raise TrainingError("the exported graph has a fixed batch size")
    batches = np.split(samples, np.cumsum(_BATCH_SIZES))
    runs = [session.run(None, {"x": batch}) for batch in batches if len(batch)]
    outputs = [np.concatenate(pieces) for pieces in zip(*runs, strict=True)]
    _check("codes", np.abs(outputs[0] - expected).max() / max(np.abs(expected).max(), 1e-6))
    return dict(zip((each.name for each in session.get_outputs()), outputs, strict=True))


def _outputs(ensemble: Ensemble) -> list[tuple[str, Observed, Readout]]:
    data = ensemble.main.context.data
    names = [
        label_output(data.label.target),
        *(more_output(each.target.name) for each in data.more_labels),
        *(factor_output(each.target.name) for each in data.factors),
    ]
    return list(zip(names, data.targets, ensemble.readouts, strict=True))[not data.has_label :]


def _check(name: str, gap: float) -> None:
    if not gap <= _TOLERANCE:
        raise TrainingError(f"the exported graph differs from torch in {name!r}, by {gap:.2%}")
