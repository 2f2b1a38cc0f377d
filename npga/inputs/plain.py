"""A short cut for files that need nothing of the decoding rule but its resizing.

Pillow gives the same pixels, but takes longer to open a small file than this takes to decode it.
"""

import struct

import kornia_rs
import numpy as np
import simplejpeg
from PIL import Image

from npga.inputs.limits import MAX_PIXELS
from npga.inputs.spec import Array, ImageSpec

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_PNG_HEADER = struct.Struct(">IIBBBBB")
_PNG_CHUNK = struct.Struct(">I4s")
_PLAIN_CHUNKS = frozenset({b"IDAT", b"gAMA", b"cHRM", b"sRGB", b"pHYs", b"tIME", b"bKGD"})


def resized(image: Image.Image, spec: ImageSpec) -> Array:
    """The rule's last step."""
    if image.size != (size := (spec.width, spec.height)):
        image = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=spec.decoding.margin)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(spec.height, spec.width, -1)


def decode_plain(data: bytes, spec: ImageSpec, max_pixels: int = MAX_PIXELS) -> Array | None:
    """The pixels of an upright 8-bit JPEG, or of such a PNG of the model's size. Else None."""
    if spec.decoding.levels or spec.decoding.reads_bands:
        return None
    try:
        if data.startswith(b"\xff\xd8"):
            return _jpeg(data, spec, max_pixels)
        return _png(data, spec) if data.startswith(_PNG_START) else None
    except Exception:  # noqa: BLE001 - kornia raises no narrower type. The full rule names the cause.
        return None


def _jpeg(data: bytes, spec: ImageSpec, max_pixels: int) -> Array | None:
    height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    if height * width > max_pixels or colours not in ("Gray", "YCbCr"):
        return None
    if b"Exif" in data or b"ns.adobe" in data:
        return None
    wanted = "GRAY" if spec.channels == 1 else "RGB"
    if (height, width) == (spec.height, spec.width):
        return np.asarray(simplejpeg.decode_jpeg(data, wanted))
    room = min(height, width) // (spec.decoding.margin * max(spec.height, spec.width))
    factor = next((each for each in (8, 4, 2) if each <= room), 1)
    height, width = -(-height // factor), -(-width // factor)
    pixels = simplejpeg.decode_jpeg(
        data, wanted, min_height=height, min_width=width, min_factor=factor
    )
    if pixels.shape[:2] != (height, width):  # A few pixels, to which other factors round too.
        return None
    return resized(Image.fromarray(pixels[..., 0] if spec.channels == 1 else pixels), spec)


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
