"""JSON in and out, and the base64 in which it carries files."""

import codecs
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import pybase64
import pydantic_core
from pydantic import BaseModel, ValidationError

from npga.errors import InputError, LimitError
from npga_service.settings import Settings

NUMBER_BYTES = 12
"""About how long a float32 is in JSON."""

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}",'))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1


def parse_json(body: bytes, limits: Settings) -> Any:
    """Measure a document by its punctuation alone, and only then build it. NaN is let through,
    so that the error can name the item that holds it."""
    plain = body.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in body else body
    marks = np.frombuffer(plain.translate(None, _NOT_STRUCTURE), np.uint8)
    if len(marks) > limits.max_json_values:
        raise LimitError(f"the JSON has over {limits.max_json_values:,} values; send a .npy array")
    if len(marks) > limits.max_json_depth:
        in_text = np.logical_xor.accumulate(marks == ord('"'))
        changes = _DEPTH_CHANGE[marks[~in_text & (marks != ord(","))]]
        if changes.cumsum(dtype=np.int32).max(initial=0) > limits.max_json_depth:
            raise LimitError(f"the JSON is nested deeper than the limit of {limits.max_json_depth}")
    try:
        return pydantic_core.from_json(body.removeprefix(codecs.BOM_UTF8), cache_strings="keys")
    except ValueError as error:
        raise InputError(f"the body is not valid JSON: {error}") from None


def validated[T: BaseModel](shape: type[T], document: object) -> T:
    try:
        return shape.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "request"
        raise InputError(f"{where}: {first['msg']}") from None


def from_base64(item: object, index: int) -> bytes:
    if not isinstance(item, str) or item.startswith(("http:", "https:", "file:")):
        raise InputError("an image must be base64 text or a data URI; URLs are not fetched", index)
    text = item.partition(",")[2] if item.startswith("data:") else item
    try:
        return pybase64.b64decode(text, validate=True)
    except ValueError:
        text = "".join(text.split())  # As the base64 command wraps it, or in the URL alphabet.
    try:
        return pybase64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError:
        raise InputError("the image is not valid base64", index) from None


def json_items(items: object) -> bytes:
    """A JSON list without its brackets, to be joined to others."""
    return orjson.dumps(items, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]


def with_commas(slices: Sequence[bytes]) -> list[bytes]:
    return [piece for items in slices for piece in (b",", items)][1:]
