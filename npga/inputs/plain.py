"""A short cut for files on which every step of the decoding rule would do nothing.

Pillow gives the same pixels, but takes about three times as long on a small file.
"""

import struct

import kornia_rs
import numpy as np
import simplejpeg

from npga.inputs.spec import Array, ImageSpec

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_PNG_HEADER = struct.Struct(">IIBBBBB")
_PNG_CHUNK = struct.Struct(">I4s")
_PLAIN_CHUNKS = frozenset({b"IDAT", b"gAMA", b"cHRM", b"sRGB", b"pHYs", b"tIME", b"bKGD"})


def decode_plain(data: bytes, spec: ImageSpec) -> Array | None:
    """The pixels of an upright, opaque, 8-bit PNG or JPEG of the model's size. Else None."""
    if spec.decoding.levels or spec.decoding.reads_bands:
        return None
    try:
        if data.startswith(b"\xff\xd8"):
            return _jpeg(data, spec)
        return _png(data, spec) if data.startswith(_PNG_START) else None
    except Exception:  # noqa: BLE001 - kornia raises no narrower type. The full rule names the cause.
        return None


def _jpeg(data: bytes, spec: ImageSpec) -> Array | None:
    height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    if (height, width) != (spec.height, spec.width) or colours not in ("Gray", "YCbCr"):
        return None
    if b"Exif" in data or b"ns.adobe" in data:
        return None
    return np.asarray(simplejpeg.decode_jpeg(data, "GRAY" if spec.channels == 1 else "RGB"))


def _png(data: bytes, spec: ImageSpec) -> Array | None:
    mode, colour_type = ("mono", 0) if spec.channels == 1 else ("rgb", 2)
    if _PNG_HEADER.unpack_from(data, 16) != (spec.width, spec.height, 8, colour_type, 0, 0, 0):
        return None
    at = 33
    while (chunk := _PNG_CHUNK.unpack_from(data, at))[1] != b"IEND":
        if chunk[1] not in _PLAIN_CHUNKS:
            return None
        at += 12 + chunk[0]
    return np.asarray(kornia_rs.io.decode_image_png_u8(data, (spec.height, spec.width), mode))
