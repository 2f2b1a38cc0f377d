"""The answer forms. Each is written a slice of rows at a time, so none holds up the loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import orjson

from npga.inputs.arrays import npy_header
from npga.inputs.spec import Array
from npga.runtime.model import Model
from npga.runtime.predictions import predictions
from npga_service.bodies import NPY

JSON = b"application/json"
JSON_NUMBER_BYTES = 12


@dataclass(slots=True)
class Answer:
    """Which of the graph's outputs a request needs, and how to write them."""

    outputs: tuple[str, ...]
    row_bytes: int
    """About how much one row adds to the answer."""
    media_type: bytes
    write_slice: Callable[[list[Array]], Any]
    assemble: Callable[[list[Any], int], Sequence[bytes]]
    """From the written slices and the number of rows, to the pieces of the body."""


def encode_answer(model: Model, part: str | None, binary: bool) -> Answer:
    output, width = model.code_output(part), model.width(part)
    if binary:
        return _npy(output, width)
    return _json(model, "codes", (output,), JSON_NUMBER_BYTES * width, lambda codes: codes[0])


def classify_answer(model: Model, binary: bool) -> Answer:
    classes = model.manifest.label.classes
    if binary:
        return _npy("probabilities", len(classes))
    write = partial(predictions, model.manifest, named=_as_json_objects)
    return _json(model, "predictions", model.readouts, 40 * len(classes), write)


def json_items(items: object) -> bytes:
    """A JSON list without its brackets, to be joined to others."""
    return orjson.dumps(items, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]


def with_commas(slices: Sequence[bytes]) -> list[bytes]:
    return [piece for items in slices for piece in (b",", items)][1:]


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
        JSON,
        lambda results: json_items(items(results)),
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
        NPY,
        lambda results: results[0].tobytes(),
        lambda slices, rows: [header(rows), *slices],
    )
