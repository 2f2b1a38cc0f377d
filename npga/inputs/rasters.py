"""Images that are more than an 8-bit picture: deeper, or of more bands or pages.

Pillow would keep the high byte of a colour, three bands and one page, and say nothing.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from PIL import ExifTags, Image

from npga.errors import LimitError
from npga.inputs.limits import MAX_BANDS
from npga.inputs.spec import Array

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GREY, _RGB, _YCBCR = 1, 2, 6


@dataclass(frozen=True)
class Raster:
    """An image whose header has been read."""

    shape: tuple[int, int, int]
    """(H, W, C), with the bands of each page in turn."""
    value_bytes: int
    is_picture: bool
    """Whether the bands are grey or colour, with or without alpha."""
    read: Callable[[], Array]
    orientation: int = 1

    @classmethod
    def of(cls, values: Array) -> Raster:
        height, width, bands = values.shape
        return cls((height, width, bands), values.itemsize, True, lambda: values)

    @property
    def has_alpha(self) -> bool:
        return self.is_picture and self.shape[2] in (2, 4)


def open_raster(data: bytes) -> Raster | None:
    """None for a file that Pillow reads whole."""
    if data.startswith(_TIFF_STARTS):
        return _tiff(data)
    return _deep_png(data) if data.startswith(b"\x89PNG") and data[24:25] == b"\x10" else None


def _deep_png(data: bytes) -> Raster:
    import imagecodecs

    header = Image.open(io.BytesIO(data), formats=["PNG"])
    bands = {0: 1, 2: 3, 4: 2, 6: 4}[data[25]] + ("transparency" in header.info)
    shape = (header.height, header.width, bands)
    exif = header.getexif() if "exif" in header.info else Image.Exif()
    turn = exif.get(ExifTags.Base.Orientation, 1)
    return Raster(shape, 2, True, lambda: imagecodecs.png_decode(data).reshape(shape), turn)


def _tiff(data: bytes) -> Raster | None:
    import tifffile

    file = tifffile.TiffFile(io.BytesIO(data), is_ome=False, is_lsm=False, is_ndpi=False)
    first = file.pages.first
    # Thumbnails and a pyramid's other levels are smaller, and hold nothing new.
    listed = list(islice(file.pages, MAX_BANDS + 1))
    pages = [page for page in listed if page.shape == first.shape and not page.aspage().is_mask]
    bands = len(pages) * first.samplesperpixel
    if max(bands, len(listed)) > MAX_BANDS:
        raise LimitError(f"the image has more than the limit of {MAX_BANDS} pages or bands")
    alpha = len(first.extrasamples) == 1 and first.extrasamples[0] != 0
    extra = first.samplesperpixel - alpha > {_GREY: 1, _RGB: 3, _YCBCR: 3}.get(first.photometric, 4)
    is_picture = len(pages) == 1 and not extra
    deep = first.bitspersample > 8 and first.photometric in (_GREY, _RGB)
    if is_picture and not deep:
        return None
    shape = (first.imagelength, first.imagewidth, bands)
    read = partial(_stack, [page.asarray for page in pages], first.shaped)
    turn = int(first.tags.valueof(ExifTags.Base.Orientation, 1))
    return Raster(shape, -(-first.bitspersample // 8), is_picture, read, turn)


def _stack(pages: list[Callable[..., Array]], shaped: tuple[int, ...]) -> Array:
    """A page's bands are stored one after another, or together for each pixel."""
    apart, depth, height, width, together = shaped
    if depth > 1:
        raise LimitError("the image is a volume; save its slices as pages")
    planes = (read(maxworkers=1).reshape(apart, height, width, together) for read in pages)
    return np.concatenate([plane for page in planes for plane in page], axis=2)
