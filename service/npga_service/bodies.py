"""The four request forms, each to a batch of samples or a list of image files."""

import codecs
from typing import Any

import multipart
import numpy as np
import pybase64
import pydantic_core

from npga.errors import InputError, LimitError, MediaTypeError
from npga.inputs.arrays import conform, read_npy
from npga.inputs.batches import check_whole_samples, stack_rows
from npga.inputs.spec import Array, ImageSpec, InputSpec, RowSpec
from npga_service.settings import Settings

type Samples = Array | list[bytes]
NPY = b"application/x-npy"

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}",'))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1


def read_samples(content_type: bytes, body: bytes, spec: InputSpec, limits: Settings) -> Samples:
    media_type = content_type.partition(b";")[0].strip().lower()
    if not body:
        raise InputError("the body is empty")
    if media_type.startswith(b"image/") or media_type in (b"application/octet-stream", b""):
        return checked_files([body], spec, limits)
    if media_type == NPY:
        return checked_array(read_npy(body), spec, limits)
    if media_type == b"application/json":
        return _from_json(parse_json(body, limits), spec, limits)
    if media_type == b"multipart/form-data":
        return checked_files(_form_files(content_type, body, spec, limits), spec, limits)
    raise MediaTypeError(
        "Content-Type must be image/*, application/octet-stream, multipart/form-data, "
        "application/json or application/x-npy"
    )


def checked_files(files: list[bytes], spec: InputSpec, limits: Settings) -> list[bytes]:
    if not isinstance(spec, ImageSpec):
        raise InputError('this model takes rows of numbers: send {"rows": [...]} or a .npy array')
    check_whole_samples(len(files), spec)
    check_count(len(files) // len(spec.views), limits)
    return files


def checked_array(array: Array, spec: InputSpec, limits: Settings) -> Array:
    check_count(len(array), limits)
    return conform(array, spec)


def check_count(samples: int, limits: Settings) -> None:
    if not samples:
        raise InputError("the request holds no items")
    if samples > limits.max_items:
        raise LimitError(f"the request holds more than the limit of {limits.max_items:,} items")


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


def _from_json(document: Any, spec: InputSpec, limits: Settings) -> Samples:
    key = "rows" if isinstance(spec, RowSpec) else "images"
    if (
        not isinstance(document, dict)
        or list(document) != [key]
        or not isinstance(document[key], list)
    ):
        raise InputError(f'for this model, the JSON must be {{"{key}": [...]}} and no more')
    items = document[key]
    if isinstance(spec, RowSpec):
        check_count(len(items), limits)
        return stack_rows(items, spec)
    return [from_base64(item, i) for i, item in enumerate(checked_files(items, spec, limits))]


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


def _form_files(content_type: bytes, body: bytes, spec: InputSpec, limits: Settings) -> list[bytes]:
    boundary = multipart.parse_options_header(content_type.decode("latin-1"))[1].get("boundary", "")
    most = limits.max_items * (len(spec.views) if isinstance(spec, ImageSpec) else 1)
    files: list[list[bytes]] = []
    try:
        with multipart.PushMultipartParser(boundary, header_charset="latin-1") as parser:
            for piece in parser.parse(body):
                if isinstance(piece, multipart.MultipartSegment):
                    if piece.name != "files":
                        raise InputError("each part must be in the form field 'files'", len(files))
                    if len(files) == most:
                        check_count(limits.max_items + 1, limits)
                    files.append([])
                elif piece:
                    files[-1].append(piece)
    except multipart.MultipartError:
        raise InputError("the body is not a whole multipart form with the given boundary") from None
    return [b"".join(pieces) for pieces in files]
