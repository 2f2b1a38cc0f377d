"""The decoding rule: an image file to the pixels that a model was trained on."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from npga.errors import InputError, LimitError, NpgaError
from npga.inputs.limits import MAX_PIXELS, MAX_SIDE
from npga.inputs.mending import mending
from npga.inputs.pixels import takes_eight_bits, to_levels
from npga.inputs.plain import decode_plain, resized
from npga.inputs.rasters import Raster, open_raster
from npga.inputs.spec import Array, Decoding, ImageSpec

SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif", ".avif", ".jp2", ".j2k", ".tga"}
)

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000", "TGA")
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
_MAY_TURN = frozenset({"exif", "xmp", "Raw profile type exif", "XML:com.adobe.xmp"})
_BY_TYPE = Decoding()


def decode(data: bytes, spec: ImageSpec, max_pixels: int = MAX_PIXELS) -> Array:
    """One image file as (H, W, C) uint8."""
    if (
        spec.height * spec.width <= max_pixels
        and (pixels := decode_plain(data, spec, max_pixels)) is not None
    ):
        return pixels

    def parse(data: bytes) -> Array:
        with reading():
            return _conform(_open_for(data, spec, max_pixels), spec)

    return mending(parse, data, max_pixels)


def from_pil(image: Image.Image, spec: ImageSpec) -> Array:
    """An image that the caller opened, as (H, W, C) uint8."""
    with reading():
        return _conform(image, spec)


def decoding_bytes(data: bytes, spec: ImageSpec, max_pixels: int = MAX_PIXELS) -> int:
    """The most memory that `decode` will take, by the file's header."""
    image = mending(
        reading()(partial(_open_for, spec=spec, max_pixels=max_pixels)), data, max_pixels
    )
    if isinstance(image, Raster):  # The values, a copy, their levels in floats, and the picture.
        height, width, bands = image.shape
        return height * width * (bands * (2 * image.value_bytes + 6) + 12)
    if image.format in ("PNG", "BMP", "GIF", "TGA") and image.mode in ("L", "RGB", "RGBA", "P"):
        return 12 * image.width * image.height  # Three copies, of four bytes a pixel.
    # Other decoders keep buffers too. A progressive JPEG's are of its size before any reduction.
    whole = _open_picture(data, max_pixels).size if image.info.get("progressive") else (0, 0)
    return 28 * math.prod(image.size) + 8 * math.prod(whole)


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def is_image_file(file: str | io.BytesIO) -> bool:
    """By its contents, for a file whose name does not say."""
    try:
        Image.open(file, formats=[name for name in _FORMATS if name != "TGA"]).close()
    except Exception:  # noqa: BLE001 - Whatever fails to open as an image is not one.
        return False
    return True


def open_image(data: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image | Raster:
    """Read the header alone, and refuse what would be too large to decode."""
    if (raster := open_raster(data)) is None:
        return _open_picture(data, max_pixels)
    height, width, bands = raster.shape
    _check_size(width, height, max_pixels // math.ceil(bands * raster.value_bytes / 4))
    return raster


def is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def orientation_of(image: Image.Image) -> int:
    if image.format in ("PNG", "JPEG") and _MAY_TURN.isdisjoint(image.info):
        return 1
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(2, 9) else 1


def as_raster(image: Image.Image) -> Raster:
    values = np.asarray(image.convert() if image.mode == "P" else image)
    if image.mode == "I" and image.format == "PPM":  # Pillow widens its 16 bits.
        values = values.astype(np.uint16)
    return Raster.of(values.reshape(image.height, image.width, -1))


def _conform(image: Image.Image | Raster, spec: ImageSpec) -> Array:
    rule = spec.decoding
    if isinstance(image, Raster):
        return _conform_raster(image, spec, image.orientation)
    image.load()  # PNG may keep its EXIF block after the pixels, and TIFF turns itself here.
    if rule.reads_bands or not takes_eight_bits(rule) or (rule.strict and is_deep(image)):
        return _conform_raster(as_raster(image), spec, orientation_of(image))
    return _conform_picture(_eight_bits(image), spec, orientation_of(image))


def conform_levels(levels: Array, spec: ImageSpec, orientation: int = 1) -> Array:
    """(H, W, C) uint8 of any size, to the model's size and channels."""
    if not spec.decoding.reads_bands:
        picture = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
        return _conform_picture(picture, spec, orientation)
    if levels.shape[2] != spec.channels:
        raise InputError(
            f"the model reads {spec.channels} bands or pages, but the image has {levels.shape[2]}"
        )
    bands = (Image.fromarray(band) for band in np.moveaxis(levels, 2, 0))
    return np.concatenate([resized(_upright(b, orientation), spec) for b in bands], axis=2)


def _conform_picture(image: Image.Image, spec: ImageSpec, orientation: int) -> Array:
    if image.has_transparency_data:
        image = _over_white(image, spec.decoding)
    if image.mode != (mode := "L" if spec.channels == 1 else "RGB"):
        image = image.convert(mode)
    return resized(_upright(image, orientation), spec)


@contextmanager
def reading() -> Iterator[None]:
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


def _open_for(data: bytes, spec: ImageSpec, max_pixels: int) -> Image.Image | Raster:
    image = (open_image if spec.decoding.strict else _open_picture)(data, max_pixels)
    if isinstance(image, Image.Image) and image.format in ("JPEG", "MPO"):
        # A square bound gives the same reduction whichever way the photo is turned.
        least = spec.decoding.margin * max(spec.height, spec.width)
        image.draft("L" if spec.channels == 1 else None, (least, least))
    return image


def _open_picture(data: bytes, max_pixels: int) -> Image.Image:
    formats: tuple[str, ...] = _FORMATS
    if data[4:12] in _HEIF_BRANDS:
        if find_spec("pillow_heif") is None:
            raise InputError("reading HEIC needs one more package: pip install pillow-heif")
        import_module("pillow_heif").register_heif_opener()
        formats = ("HEIF", "AVIF")
    image = Image.open(io.BytesIO(data), formats=formats)
    _check_size(*image.size, max_pixels)
    return image


def _check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels or max(width, height) > MAX_SIDE:
        raise LimitError(
            f"the image is {width}x{height}; the limit is {max_pixels:,} pixels "
            f"and {MAX_SIDE:,} on a side"
        )


def _conform_raster(raster: Raster, spec: ImageSpec, orientation: int) -> Array:
    rule = spec.decoding
    if not (raster.is_picture or rule.reads_bands):
        raise InputError(
            f"the image has {raster.shape[2]} bands or pages, but the model reads plain pictures"
        )
    values = raster.read()[None]
    if raster.has_alpha and not rule.reads_bands:
        alpha = values[..., -1:]
        opaque = np.iinfo(alpha.dtype).max if alpha.dtype.kind in "iu" else 1
        shares = to_levels((alpha / np.float32(opaque)).clip(0, 1), _BY_TYPE)
        levels = np.concatenate([to_levels(values[..., :-1], rule), shares], axis=3)
    else:
        levels = to_levels(values, rule)
    return conform_levels(levels[0], spec, orientation)


def _eight_bits(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        return Image.fromarray(to_levels(np.asarray(image)[None], _BY_TYPE)[0])
    if is_deep(image):  # Pillow's own conversion would clip these to white.
        deep = np.asarray(image)
        if deep.min() < 0 or deep.max() > 0xFFFF:
            raise InputError("the image has signed or 32-bit pixels; save it with 8 or 16 bits")
        clear = deep == image.info.get("transparency", -1)
        return Image.fromarray(np.where(clear, 255, deep >> 8).astype(np.uint8))
    return image


def _over_white(image: Image.Image, rule: Decoding) -> Image.Image:
    if image.mode != "RGBA":
        image = image.convert("RGBA")
    if rule.strict and not image.getbbox() and image.getcolors(1) is None:
        raise InputError(
            "the image is wholly transparent; if its last channel is not alpha, leave that out, "
            "or train on arrays or TIFF files that hold it as a band"
        )
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return white


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    if orientation == 1:
        return image
    turned = image.copy()
    turned.info.clear()  # Or Pillow would write the metadata again, and fail on a faulty block.
    turned.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(turned, in_place=True)
    return turned
