"""The two answer forms, JSON and .npy, and which of them a caller prefers."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import orjson

from npga.inputs.arrays import npy_header
from npga.inputs.spec import Array
from npga.runtime.model import Model
from npga.runtime.predictions import predictions
from npga_service.protocols.http.calls import Answer
from npga_service.protocols.http.documents import NUMBER_BYTES, json_items, with_commas
from npga_service.protocols.http.problems import JSON
from npga_service.protocols.native.bodies import NPY

_NAMED_NUMBER_BYTES = 40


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


def classify_answer(model: Model, binary: bool) -> Answer:
    classes = model.manifest.classes
    if binary:
        return _npy("probabilities", len(model.classes))
    write = partial(predictions, model.manifest, named=_as_json_objects)
    return _json(
        model,
        "predictions",
        model.readouts,
        _NAMED_NUMBER_BYTES * (len(classes) + len(model.readouts)),
        write,
    )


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


def _as_json_objects(classes: tuple[str, ...], probabilities: Array) -> list[orjson.Fragment]:
    """With many classes, a dict for each row would cost more than all the rest."""
    template, rows = _object_template(classes), probabilities.astype(float)
    return [orjson.Fragment(template % tuple(json_items(row).split(b","))) for row in rows]


@lru_cache(16)
def _object_template(keys: tuple[str, ...]) -> bytes:
    return b"{%b}" % b",".join(orjson.dumps(key).replace(b"%", b"%%") + b":%b" for key in keys)


@lru_cache(256)
def _npy(output: str, width: int) -> Answer:
    header = lru_cache(64)(lambda rows: npy_header((rows, width), np.dtype(np.float32)))
    return Answer(
        (output,),
        4 * width,
        lambda results: results[0].tobytes(),
        NPY,
        lambda slices, rows: [header(rows), *slices],
    )
