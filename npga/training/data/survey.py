"""A look at every training image, which settles the size, the channels and the decoding rule."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from PIL import Image

from npga.errors import InputError
from npga.inputs.images import as_raster, is_deep, open_image, orientation_of, reading
from npga.inputs.limits import MAX_PIXELS
from npga.inputs.mending import mending
from npga.inputs.rasters import Raster
from npga.inputs.spec import Array, Decoding, ImageSpec
from npga.training.data.levels import Span, learn_levels

_MEASURED = 64
"""The size is the median of this many images. Checkpoints are found by it, so it must not move."""

_DEAR_TO_DECODE = 500_000
"""In pixels. Such a file can cost more than a mobile backbone, so it is reduced further at once."""


@dataclass(frozen=True, slots=True)
class Inspection:
    height: int
    width: int
    bands: int = 0
    """0 for a picture."""
    span: Span | None = None
    """None for 8 bits."""

    @property
    def holding(self) -> str:
        return f"holds {self.bands} bands or pages" if self.bands else "holds one picture"


@dataclass
class Survey:
    coloured: bool = False
    """Once one image is, the headers of the rest are enough."""
    thorough: bool = False
    """Whether to decode even a grey image."""

    def spec(
        self,
        rows: Sequence[Sequence[Inspection]],
        name_of: Callable[[int], str],
        views: tuple[str, ...],
    ) -> ImageSpec:
        """`rows` holds each sample's views."""
        found = list(chain(*zip(*rows, strict=True)))

        def name(i: int) -> str:
            return name_of(i % len(rows))

        for i, other in enumerate(found):
            if other.bands != found[0].bands:
                raise InputError(f"{name(0)} {found[0].holding}, but {name(i)} {other.holding}")
        sizes = np.reshape([(f.height, f.width) for f in found], (len(views), -1, 2))
        picks = np.random.default_rng(0).permutation(sizes.shape[1])[:_MEASURED]
        height, width = (round(side) for side in np.median(sizes[:, picks], axis=(0, 1)))
        channels, bands = found[0].bands or (3 if self.coloured else 1), bool(found[0].bands)
        levels = learn_levels([f.span for f in found], name)
        return _spec(height, width, channels, views, bands, levels)

    def inspect(self, data: bytes | Image.Image) -> Inspection:
        if isinstance(data, bytes):
            return mending(self._inspect, data, MAX_PIXELS)
        return self._inspect(data)

    def _inspect(self, data: bytes | Image.Image) -> Inspection:
        with reading():
            image = open_image(data) if isinstance(data, bytes) else data
            if isinstance(image, Raster):
                return self._inspect_raster(image, image.orientation)
            if is_deep(image):
                return self._inspect_raster(as_raster(image), orientation_of(image))
            turn = 1 if image.format == "TIFF" else orientation_of(image)  # TIFF turns itself.
            size = _upright(image.height, image.width, turn)
            if self.thorough or not (self.coloured or image.mode in ("1", "L", "LA")):
                if isinstance(data, bytes):
                    image.draft(None, (256, 256))
                self._look_for_colour(np.asarray(image.convert("RGB")))
            return Inspection(*size)

    def _inspect_raster(self, raster: Raster, orientation: int) -> Inspection:
        values = raster.read()[..., : -1 if raster.has_alpha else None]
        self._look_for_colour(values)
        size = _upright(*raster.shape[:2], orientation)
        return Inspection(*size, 0 if raster.is_picture else raster.shape[2], Span.of(values))

    def _look_for_colour(self, values: Array) -> None:
        if (values != values[..., :1]).any():
            self.coloured = True


def spec_of_arrays(batches: Iterable[Array], views: tuple[str, ...] = ()) -> ImageSpec:
    """For images that come as arrays of one shape."""
    spans: list[Span | None] = []
    is_alpha = True
    for batch in batches:
        count, height, width, channels = _axes(batch.shape[1:])
        spans += map(Span.of, batch)
        is_alpha = is_alpha and channels == 4 and _looks_like_alpha(batch[..., 3])
    if len(views) not in (0, count):
        raise InputError(f"setting columns.views: the samples have {count} views")
    views = views or (("image",) if count == 1 else tuple(f"view{i}" for i in range(count)))
    levels = learn_levels(spans, lambda i: f"sample {i + 1}")
    bands = channels == 4 and not (is_alpha and levels is None)
    return _spec(height, width, channels if bands else min(channels, 3), views, bands, levels)


def _spec(
    height: int,
    width: int,
    channels: int,
    views: tuple[str, ...],
    bands: bool,
    levels: tuple[float, float] | None,
) -> ImageSpec:
    rule = Decoding(
        colour="bands" if bands else "bt601-no-profile",
        margin=1 if height * width > _DEAR_TO_DECODE else 2,
        levels=levels,
        strict=True,
    )
    size = {"height": height, "width": width, "source_size": (height, width)}
    return ImageSpec.model_validate(size | {"channels": channels, "views": views, "decoding": rule})


def _upright(height: int, width: int, orientation: int) -> tuple[int, int]:
    return (width, height) if orientation in range(5, 9) else (height, width)


def _axes(shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    """The views, height, width and channels that samples of this shape suggest."""
    match shape if all(shape) else None:
        case (height, width):
            return 1, height, width, 1
        case (height, width, 1 | 3 | 4 as channels) | (1 | 3 as channels, height, width):
            return 1, height, width, channels
        case (2, height, width):
            return 2, height, width, 1
        case (views, height, width, 1 | 3 | 4 as channels):
            return views, height, width, channels
        case (views, 1 | 3 as channels, height, width):
            return views, height, width, channels
    raise InputError(
        f"samples of shape {shape} are not understood; shape the array as "
        "(N, D), (N, H, W), (N, H, W, C) or (N, views, H, W, C)"
    )


def _looks_like_alpha(planes: Array) -> bool:
    """Opaque somewhere in each image, and mostly either opaque or clear."""
    rows = planes.reshape(len(planes), -1)
    opaque = rows == (1 if rows.dtype.kind in "fb" and rows.max() <= 1 else 255)
    return bool(opaque.any(axis=1).all() and (opaque | (rows == 0)).mean() > 0.5)
