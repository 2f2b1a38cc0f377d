"""The two answer forms, JSON and .npy, and which of them a caller prefers."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from npga.errors import InputError
from npga.inputs.arrays import npy_header
from npga.inputs.spec import Array
from npga.runtime.model import Model
from npga.runtime.predictions import Prediction, predictions
from npga_service.protocols.http.calls import Answer
from npga_service.protocols.http.documents import NUMBER_BYTES, json_items, with_commas
from npga_service.protocols.http.problems import JSON
from npga_service.protocols.native.bodies import NPY
from npga_service.protocols.native.shares import named_shares, rounded
from npga_service.protocols.thresholds import read_threshold

_NAMED_NUMBER_BYTES = 40
_MANY_CLASSES = 64
_FLOAT32 = np.dtype(np.float32)


@lru_cache(64)
def prefers_npy(accept: bytes) -> bool:
    """By RFC 9110: the most specific range gives a type its weight. A tie goes to a named .npy."""
    weights = {}
    for entry in accept.lower().split(b","):
        media_range, *parameters = (word.strip() for word in entry.split(b";"))
        try:
            weights[media_range] = float(next((p[2:] for p in parameters if p[:2] == b"q="), 1))
        except ValueError:
            continue
    others = weights.get(b"application/*", weights.get(b"*/*", 0))
    npy, json = weights.get(NPY, others), weights.get(JSON, others)
    return npy > json or (npy == json > 0 and NPY in weights)


def encode_answer(part: str | None, model: Model, binary: bool) -> Answer:
    output, width = model.code_output(part), model.width(part)
    if binary:
        return _npy(output, width)
    return _json(model, "codes", (output,), NUMBER_BYTES * width, lambda codes: codes[0])


def classify_answer(novelty: str | None, model: Model, binary: bool) -> Answer:
    readouts, threshold = model.readouts, read_threshold(model, novelty)
    if binary and novelty is not None:
        raise InputError("an .npy answer has only probabilities; for `known`, accept JSON")
    if binary:
        return _npy("probabilities", len(model.classes))
    row_bytes = _NAMED_NUMBER_BYTES * (len(model.manifest.classes) + len(readouts))
    return _json(model, "predictions", readouts, row_bytes, partial(_predictions, model, threshold))


def _json(
    model: Model,
    key: str,
    outputs: tuple[str, ...],
    row_bytes: int,
    items: Callable[[list[Array]], object],
) -> Answer:
    head = f'{{"model":"{model.name}","version":{model.version},"{key}":['.encode()
    return Answer(
        outputs,
        row_bytes,
        lambda results: json_items(items(results)),
        JSON,
        lambda slices, _rows: [head, *with_commas(slices), b"]}"],
    )


def _predictions(model: Model, threshold: float, results: list[Array]) -> list[Prediction]:
    if len(model.manifest.classes) < _MANY_CLASSES:
        return predictions(model.manifest, results, novelty=threshold)
    rows = predictions(model.manifest, results, named_shares, threshold)
    for row in rows:  # So that it is still equal to one of the others.
        row["probability"] = rounded(row["probability"] or 0)
    return rows


@lru_cache(256)
def _npy(output: str, width: int) -> Answer:
    return Answer(
        (output,),
        4 * width,
        lambda results: results[0].tobytes(),
        NPY,
        lambda slices, rows: [npy_header((rows, width), _FLOAT32), *slices],
    )
