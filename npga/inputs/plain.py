"""A short cut for files on which every step of the decoding rule would do nothing.

Pillow gives the same pixels, but on a small file most of its time goes on getting ready.
"""

import struct

import numpy as np
import simplejpeg
from PIL import Image

from npga.inputs.spec import Array, ImageSpec

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_PNG_HEADER = struct.Struct(">IIBBBBB")
_PNG_CHUNK = struct.Struct(">I4s")
_IGNORED_CHUNKS = frozenset({b"gAMA", b"cHRM", b"sRGB", b"pHYs", b"tIME", b"bKGD"})


def decode_plain(data: bytes, spec: ImageSpec) -> Array | None:
    """The pixels of an upright, opaque, 8-bit PNG or JPEG of the model's size. Else None."""
    try:
        if data.startswith(b"\xff\xd8"):
            return _jpeg(data, spec)
        return _png(data, spec) if data.startswith(_PNG_START) else None
    except (ValueError, KeyError, struct.error):  # The full rule will say what is wrong.
        return None


def _jpeg(data: bytes, spec: ImageSpec) -> Array | None:
    height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    if (height, width) != (spec.height, spec.width) or colours not in ("Gray", "YCbCr"):
        return None
    if b"Exif" in data or b"ns.adobe" in data:
        return None
    return np.asarray(simplejpeg.decode_jpeg(data, "GRAY" if spec.channels == 1 else "RGB"))


def _png(data: bytes, spec: ImageSpec) -> Array | None:
    mode, colour_type = ("L", 0) if spec.channels == 1 else ("RGB", 2)
    if _PNG_HEADER.unpack_from(data, 16) != (spec.width, spec.height, 8, colour_type, 0, 0, 0):
        return None
    at, stream = 33, []
    while (chunk := _PNG_CHUNK.unpack_from(data, at))[1] != b"IEND":
        if chunk[1] == b"IDAT":
            stream.append(data[at + 8 : at + 8 + chunk[0]])
        elif chunk[1] not in _IGNORED_CHUNKS:
            return None
        at += 12 + chunk[0]
    image = Image.frombytes(mode, (spec.width, spec.height), b"".join(stream), "zip", mode)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(spec.height, spec.width, -1)
