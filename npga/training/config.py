"""The settings of one fit, and of the training run around it."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic import ValidationError as PydanticError

from npga.errors import InputError
from npga.inputs.sources import Columns
from npga.inputs.spec import Frozen, optional

type Share = Annotated[float, Field(ge=0, le=1)]
type Normalisation = Literal["dataset", "image", "local", "log-local", "gradients", "classes"]
type KernelName = Literal["rbf", "linear", "arcsine", "periodic"]
type Changes = Mapping[str, Any]

DEFAULT_MINUTES = 8


class _Settings(Frozen):
    """Checkpoints are found by a hash of what is written, so a new setting is `optional`."""

    model_config = ConfigDict(allow_inf_nan=False)


class HeadSettings(_Settings):
    """One GP head. What is None follows from the target's kind."""

    kernel: KernelName | None = None
    latent: PositiveInt | None = None
    """H, the number of dimensions that the part is projected to."""
    scale: PositiveFloat = 1.0
    """Multiplies the projection: the inverse of the kernel's length scale."""
    noise: Annotated[float, Field(ge=1e-6)] = 0.01
    """The variance sigma^2."""
    weight: NonNegativeFloat = 1.0
    """A factor with weight 0 gets a readout, but no head and no part."""
    units: PositiveInt | None = None


class Recipe(_Settings):
    """Everything that decides one fit, given the data and a seed."""

    encoder: str = "auto"
    backbone: str = "facebook/dinov2-small"
    depth: PositiveInt | None = optional()
    """How many of the backbone's stages or layers to keep."""
    layers: NonNegativeInt = optional(0)
    """How many of those give statistics of their patches. With none, only the last is read."""
    view: str | None = optional()
    """The only view that a frozen backbone reads."""
    teacher: str | None = optional()
    """A larger backbone, whose embedding this one learns before it is frozen."""
    size: PositiveInt | None = None
    normalisation: Normalisation = "dataset"
    units: PositiveInt = 256
    content: bool = optional(False)
    """Whether some units are left unguided, as the part `content`."""
    channels: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (32, 64, 128)
    unit_noise: NonNegativeFloat = 1.0
    """Multiplies the deviation of the noise in the dense encoder's units."""
    components: PositiveInt | None = None
    decoder: Literal["linear", "gp"] = "linear"

    corruption: Literal["mask", "gaussian"] = "gaussian"
    corruption_level: Annotated[float, Field(ge=0, lt=1)] = 0.0
    guide_on: Literal["corrupted", "clean"] = "corrupted"
    alpha: Share = 0.5
    beta: Share = 1.0
    label: HeadSettings = HeadSettings()
    factors: HeadSettings = HeadSettings(weight=0.1)
    heads: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Changes to `label` or `factors` for single columns."""

    crop: Annotated[float, Field(gt=0, le=1)] = 1.0
    whole: bool = optional(False)
    """Whether a network that was trained on windows of `crop` reads the whole image in use."""
    shift: Share = 0.0
    zoom: Share = 0.0
    contrast: Share = 0.0
    flip: bool = False
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0
    angle: str | None = None
    """A periodic factor that is the image's own anticlockwise angle, and so moves with it."""

    balance: bool = optional(False)
    """Whether batches are drawn as if the label and the factors were independent."""
    swap: bool = optional(False)
    """Whether images trade their planes' means and deviations."""
    erase: bool = optional(False)
    """Whether the label's part is blind to the directions in which the factors move the input."""

    optimiser: Literal["adamw", "conjugate"] = "adamw"
    steps: NonNegativeInt = 1000
    batch: Annotated[int, Field(ge=2)] = 128
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.05
    patience: NonNegativeInt = 2
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    def changed(self, *changes: Changes) -> Recipe:
        return Recipe.model_validate(merge(self.model_dump(), *changes))

    def head(self, column: str, is_label: bool) -> HeadSettings:
        shared = self.label if is_label else self.factors
        return HeadSettings.model_validate(shared.model_dump() | self.heads.get(column, {}))


class Config(_Settings):
    """A training run. What `recipe` leaves unset is chosen from the data."""

    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    minutes: Annotated[float, Field(gt=0, le=1e6)] | None = None
    max_ms: PositiveFloat | None = optional()
    """The most that one sample may cost as served, on one core of this machine."""
    search: bool = True
    folds: PositiveInt | None = None
    validation: Annotated[float, Field(gt=0, le=0.5)] | None = None
    refit: bool | None = None
    rehearsal: PositiveInt | None = None
    """The steps of the validation fits that come before a refit."""
    rehearsal_share: Annotated[float, Field(gt=0, le=1)] | None = optional()
    """The same, as a share of each encoder's own steps."""
    columns: Columns = Columns()
    recipe: dict[str, Any] = Field(default_factory=dict)
    partners: tuple[dict[str, Any], ...] = optional(())
    """The recipes of encoders on backbones, which are trained beside the main one."""

    @property
    def seconds(self) -> float:
        return 60 * (self.minutes or DEFAULT_MINUTES)

    @property
    def needs_refit(self) -> bool:
        return bool((self.folds or 1) > 1 or self.rehearsal or self.rehearsal_share)


def read_config(
    path: Path | None = None, changes: Changes | None = None, base: Changes | None = None
) -> Config:
    """A TOML file's settings, over `base` and under `changes`, all checked before any work."""
    with _naming_the_setting():
        config = Config.model_validate(
            merge(base or {}, _read_toml(path) if path else {}, changes or {})
        )
        _check(config.recipe)
    for partner in config.partners:
        with _naming_the_setting("partners"):
            _check(partner)
    if (config.folds or 1) * (config.validation or 0) > 1 + 1e-9:
        raise InputError("settings folds and validation: together they hold out more than all rows")
    if config.max_ms and config.partners:
        raise InputError("setting max_ms: it chooses one encoder, so it cannot go with partners")
    if config.refit is False and config.needs_refit:
        raise InputError("setting refit: several folds, rehearsal and rehearsal_share each need it")
    return config


def _check(changes: Changes) -> None:
    recipe = Recipe().changed(changes)
    for column in recipe.heads:
        recipe.head(column, is_label=False)


@contextmanager
def _naming_the_setting(*table: str) -> Iterator[None]:
    try:
        yield
    except PydanticError as error:
        first = error.errors()[0]
        cause = "there is no such setting" if first["type"] == "extra_forbidden" else first["msg"]
        raise InputError(f"setting {'.'.join(map(str, table + first['loc']))}: {cause}") from None


def _read_toml(path: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A file's tables, over those of the file that it `extends`."""
    if path.resolve() in children:
        raise InputError(f"{path} extends itself")
    try:
        written = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    if (parent := written.pop("extends", None)) is None:
        return written
    return merge(_read_toml(path.parent / str(parent), (*children, path.resolve())), written)


def merge(*layers: Changes) -> dict[str, Any]:
    """Later layers win, table by table."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = merge(merged[key], value) if nested else value
    return merged
