"""Files whose pixels are whole, but which Pillow refuses for something else."""

import struct
from collections.abc import Callable

import simplejpeg

from npga.errors import InputError, LimitError

_JPEG_END = b"\xff\xd9"
_PNG_CHUNK = struct.Struct(">I4s")
_COMPRESSED_METADATA = (b"zTXt", b"iTXt", b"iCCP")


def mending[R](parse: Callable[[bytes], R], data: bytes, max_pixels: int) -> R:
    """Parse a file or, failing that, the same file without its harmless fault."""
    try:
        return parse(data)
    except LimitError:
        raise
    except InputError:
        mended = _without_metadata(data) if data[1:4] == b"PNG" else _ended(data, max_pixels)
        if mended == data:
            raise
    return parse(mended)


def _ended(data: bytes, max_pixels: int) -> bytes:
    """Some cameras leave off a JPEG's end marker. Strict decoding tells that from lost pixels."""
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
        if height * width > max_pixels:
            return data
        simplejpeg.decode_jpeg(data + _JPEG_END, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError:
        return data
    return data + _JPEG_END


def _without_metadata(data: bytes) -> bytes:
    """An editor's history can unpack to more than Pillow allows."""
    kept, at = bytearray(data[:8]), 8
    while at + _PNG_CHUNK.size <= len(data):
        length, kind = _PNG_CHUNK.unpack_from(data, at)
        if not kind.isalpha():
            break
        if kind not in _COMPRESSED_METADATA:
            kept += data[at : at + length + 12]
        at += length + 12
    return bytes(kept + data[at:])
