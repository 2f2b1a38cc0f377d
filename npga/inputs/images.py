"""The decoding rule: an image file to the pixels that a model was trained on."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from npga.errors import InputError, LimitError, NpgaError
from npga.inputs.limits import MAX_PIXELS, MAX_SIDE
from npga.inputs.pixels import to_levels
from npga.inputs.plain import decode_plain
from npga.inputs.spec import Array, ImageSpec

SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif", ".avif"}
)

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
_MAY_TURN = frozenset({"exif", "xmp", "Raw profile type exif", "XML:com.adobe.xmp"})
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(data: bytes, spec: ImageSpec, max_pixels: int = MAX_PIXELS) -> Array:
    """One image file as (H, W, C) uint8."""
    if spec.height * spec.width <= max_pixels and (pixels := decode_plain(data, spec)) is not None:
        return pixels
    with _reading():
        image = _open(data, max_pixels)
        if image.format in ("JPEG", "MPO"):
            # A square bound gives the same reduction whichever way the photo is turned.
            least = spec.decoding.margin * max(spec.height, spec.width)
            image.draft("L" if spec.channels == 1 else None, (least, least))
        return _conform(image, spec)


def from_pil(image: Image.Image, spec: ImageSpec) -> Array:
    """An image that the caller opened, as (H, W, C) uint8."""
    with _reading():
        return _conform(image, spec)


def inspect(data: bytes | Image.Image) -> tuple[int, int, bool]:
    """The upright height and width of an image, and whether it shows any colour."""
    with _reading():
        image = _open(data, MAX_PIXELS) if isinstance(data, bytes) else data.copy()
        longest = max(image.size)
        image.draft(None, (256, 256))
        image = _opaque(_upright(image))
        scale = longest / max(image.size)
        coloured = np.ptp(np.asarray(image.convert("RGB")), axis=2).any()
        return round(image.height * scale), round(image.width * scale), bool(coloured)


def typical_spec(inspected: Sequence[tuple[int, int, bool]], views: tuple[str, ...]) -> ImageSpec:
    """The median size of some inspected images, in colour if any of them is."""
    found = np.array(inspected)
    height, width = (round(side) for side in np.median(found[:, :2], axis=0))
    channels: Literal[1, 3] = 3 if found[:, 2].any() else 1
    return ImageSpec(
        height=height, width=width, channels=channels, views=views, source_size=(height, width)
    )


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except NpgaError, MemoryError:
        raise
    except UnidentifiedImageError:
        raise InputError(f"not an image in a known format ({', '.join(_FORMATS)}, HEIC)") from None
    except Image.DecompressionBombError:
        raise LimitError("the image has more pixels than the limit") from None
    except Exception as error:  # Pillow's parsers let a dozen exception types out.
        raise InputError("the image is damaged or cut short") from error


def _open(data: bytes, max_pixels: int) -> Image.Image:
    """Read the header alone, and refuse what would be too large to decode."""
    formats: tuple[str, ...] = _FORMATS
    if data[4:12] in _HEIF_BRANDS:
        if find_spec("pillow_heif") is None:
            raise InputError("reading HEIC needs one more package: pip install pillow-heif")
        import_module("pillow_heif").register_heif_opener()
        formats = ("HEIF", "AVIF")
    image = Image.open(io.BytesIO(data), formats=formats)
    width, height = image.size
    if width * height > max_pixels or max(width, height) > MAX_SIDE:
        raise LimitError(
            f"the image is {width}x{height}; the limit is {max_pixels:,} pixels "
            f"and {MAX_SIDE:,} on a side"
        )
    return image


def _conform(image: Image.Image, spec: ImageSpec) -> Array:
    image = _opaque(_upright(image))
    if image.mode != (mode := "L" if spec.channels == 1 else "RGB"):
        image = image.convert(mode)
    if image.size != (size := (spec.width, spec.height)):
        image = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=spec.decoding.margin)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(spec.height, spec.width, -1)


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # PNG may keep its EXIF block after the pixels, and TIFF turns itself here.
    if image.format in ("PNG", "JPEG") and _MAY_TURN.isdisjoint(image.info):
        return image
    turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _opaque(image: Image.Image) -> Image.Image:
    """Eight bits a channel, and no transparency."""
    if image.mode == "F":
        return Image.fromarray(to_levels(np.asarray(image)[None])[0])
    if image.mode.startswith("I"):  # Pillow's own conversion would clip these to white.
        deep = np.asarray(image)
        if deep.min() < 0 or deep.max() > 0xFFFF:
            raise InputError("the image has signed or 32-bit pixels; save it with 8 or 16 bits")
        clear = deep == image.info.get("transparency", -1)
        return Image.fromarray(np.where(clear, 255, deep >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        white = Image.new("RGB", image.size, "white")
        white.paste(image, mask=image)
        return white
    return image
