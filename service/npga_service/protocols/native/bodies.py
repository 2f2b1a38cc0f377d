"""The four request forms, each to samples."""

from typing import Any

import multipart
from pydantic import BaseModel

from npga.errors import InputError, MediaTypeError
from npga.inputs.arrays import read_npy
from npga.inputs.batches import stack_rows
from npga.inputs.spec import ImageSpec, InputSpec, RowSpec
from npga_service.engine.samples import Ready, Samples, check_count, count_files
from npga_service.protocols.http.documents import from_base64, parse_json
from npga_service.protocols.http.schemas import FILE, schema_of
from npga_service.settings import Settings

NPY = b"application/x-npy"


class Files(BaseModel):
    """Image files. With several views, consecutive files make a sample."""

    files: list[bytes]


class Images(BaseModel, extra="forbid"):
    """Image files as base64 or data URIs. With several views, consecutive files make a sample."""

    images: list[str]


class Rows(BaseModel, extra="forbid"):
    """Cells in the model's column order, or by column name. An empty one is null."""

    rows: list[list[float | str | bool | None] | dict[str, float | str | bool | None]]


FORMS = {
    "application/json": schema_of(Images | Rows),
    "multipart/form-data": schema_of(Files),
    "application/octet-stream": FILE,
    "image/*": FILE,
    "application/x-npy": FILE,
}


def read_samples(content_type: bytes, body: bytes, spec: InputSpec, limits: Settings) -> Samples:
    media_type = content_type.partition(b";")[0].strip().lower()
    if not body:
        raise InputError("the body is empty")
    if media_type.startswith(b"image/") or media_type in (b"application/octet-stream", b""):
        return [body]
    if media_type == NPY:
        return read_npy(body)
    if media_type == b"application/json":
        return _from_json(parse_json(body, limits), spec, limits)
    if media_type == b"multipart/form-data":
        return _form_files(content_type, body, spec, limits)
    raise MediaTypeError(
        "Content-Type must be image/*, application/octet-stream, multipart/form-data, "
        "application/json or application/x-npy"
    )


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
        return Ready(stack_rows(items, spec))
    count_files(len(items), spec, limits)
    return [from_base64(item, i) for i, item in enumerate(items)]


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
