"""What a model takes in and what it predicts, as recorded in its manifest."""

from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

type Array = NDArray[Any]


class Frozen(BaseModel):
    """A value that was checked at the edge and cannot change."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def optional(unset: object = None) -> Any:
    """A field that is written only when set, so that older hashes and readers do not meet it."""
    return Field(default=unset, exclude_if=lambda value: value == unset)


class Decoding(Frozen):
    """The rule that takes an image file to pixels. A stored model keeps its own."""

    orientation: Literal["exif"] = "exif"
    frame: Literal["first"] = "first"
    depth: Literal["high-byte"] = "high-byte"
    alpha: Literal["over-white"] = "over-white"
    colour: Literal["bt601-no-profile", "bands"] = "bt601-no-profile"
    """With "bands", each channel and each page is a measurement, and none is alpha."""
    aspect: Literal["stretch"] = "stretch"
    filter: Literal["antialiased-bilinear"] = "antialiased-bilinear"
    margin: PositiveInt = 2
    """Whole-factor reduction (in the JPEG decoder, then by boxes) stops at this times the size."""
    levels: tuple[float, float] | None = optional()
    """The range of values that is divided evenly among the 256 levels, where training had to
    learn it. It takes the place of `depth`."""
    strict: bool = optional(False)
    """Whether an image is refused where the rule would lose most of it."""

    @property
    def reads_bands(self) -> bool:
        return self.colour == "bands"


class ImageSpec(Frozen):
    """Samples of one image, or of one image for each of several views."""

    kind: Literal["images"] = "images"
    height: PositiveInt
    width: PositiveInt
    channels: PositiveInt
    views: tuple[str, ...] = ("image",)
    source_size: tuple[PositiveInt, PositiveInt]
    """The training images' typical (height, width). Batch arrays may have this size too."""
    decoding: Decoding = Decoding()

    @property
    def shape(self) -> tuple[int, ...]:
        """One sample: (H, W, C), or (V, H, W, C) for several views."""
        image = (self.height, self.width, self.channels)
        return image if len(self.views) == 1 else (len(self.views), *image)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8)

    def with_side(self, side: int) -> ImageSpec:
        """The same input at about side x side pixels, in the source's aspect ratio."""
        height, width = self.source_size
        scale = side / (height * width) ** 0.5
        size = {"height": max(1, round(height * scale)), "width": max(1, round(width * scale))}
        return self.model_copy(update=size)


class Categories(Frozen):
    """A column of text, which gives an input for each category that training saw often enough."""

    column: str
    names: tuple[str, ...]
    """An empty cell is the category ""."""
    shares: tuple[float, ...]
    """Of the training rows. They are the inputs for any other category."""


class Dates(Frozen):
    """A column that is read as days since 1970, and gives a cosine and a sine for each cycle."""

    column: str
    day_first: bool | None = None
    """How to read 01/02/2024, where no date beside it settles that."""
    cycles: tuple[float, ...] = ()
    """In days."""


class RowSpec(Frozen):
    """Samples of cells, one for each named column."""

    kind: Literal["rows"] = "rows"
    columns: tuple[str, ...]
    centre: tuple[float, ...] = optional(())
    """Taken from the numeric columns in float64, where float32 is too coarse for an offset."""
    fill: tuple[float, ...] = optional(())
    """What stands in for an empty cell in each numeric column. Without it, one is refused."""
    flagged: tuple[str, ...] = optional(())
    """Columns with a further input, which is 1 where the cell is empty."""
    dates: tuple[Dates, ...] = optional(())
    categories: tuple[Categories, ...] = optional(())

    @classmethod
    def unnamed(cls, width: int) -> RowSpec:
        return cls(columns=tuple(f"x{i}" for i in range(width)))

    @property
    def numeric(self) -> list[int]:
        """The places of the columns of numbers and of dates."""
        others = {each.column for each in self.categories}
        return [i for i, name in enumerate(self.columns) if name not in others]

    @property
    def has_text(self) -> bool:
        return bool(self.dates or self.categories)

    @property
    def shape(self) -> tuple[int, ...]:
        """The graph's input for one row."""
        cycles = sum(2 * len(each.cycles) for each in self.dates)
        one_hot = sum(len(each.names) - 1 for each in self.categories)
        return (len(self.columns) + len(self.flagged) + cycles + one_hot,)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)


type InputSpec = Annotated[ImageSpec | RowSpec, Field(discriminator="kind")]


class Target(Frozen):
    """The label or a factor: a column that guides the code and has a readout."""

    name: str
    kind: str = "discrete"
    classes: tuple[str, ...] = ()
    """Without classes, the values are numbers."""
    period: float | None = None

    def distance(self, a: Array, b: Array) -> Array:
        """|a - b| for numbers, the short way round for angles."""
        half = (self.period or 0) / 2
        return np.asarray(np.abs((a - b + half) % (2 * half) - half if half else a - b))
