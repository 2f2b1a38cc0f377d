"""What the race, the objective and the export need from any encoder."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from npga.inputs.spec import Array, ImageSpec, InputSpec
from npga.training.config import Recipe
from npga.training.data.dataset import Dataset
from npga.training.graph import Graph
from npga.training.preprocessing import normalisers_for
from npga.training.preprocessing.normalisation import Normaliser, Sample
from npga.training.readouts.description import Description
from npga.training.readouts.linear import Readout
from npga.training.run.context import Context

AUGMENTATION = frozenset({"crop", "shift", "zoom", "contrast", "flip", "rotate", "angle", "swap"})
_DESCRIBED_PIXELS = 192


@dataclass(frozen=True)
class Start:
    """All that an encoder is built from."""

    context: Context
    recipe: Recipe
    sample: Sample
    parts: Mapping[str, slice]
    generator: torch.Generator


class Encoder(nn.Module, ABC):
    """An encoder with its decoder. `forward` takes normalised inputs to (N, J) codes."""

    inputs: ClassVar[tuple[str, ...]] = ("images", "rows")
    settings: ClassVar[frozenset[str]] = AUGMENTATION
    """Which of the recipe's settings it heeds, of those that some encoders do not."""

    has_int8 = False
    int8_is_coarse = False
    """Whether its int8 form rounds so much that it is judged by its held-out error."""
    window = 1.0
    """The share of an image's side that a training step shows it."""

    @classmethod
    @abstractmethod
    def defaults(cls, context: Context, given: Recipe) -> dict[str, Any]:
        """Its settings for this data, with as many steps as could help, beside those `given`."""

    @classmethod
    @abstractmethod
    def operations(cls, context: Context, recipe: Recipe) -> float:
        """The arithmetic that a training step spends on one row."""

    @classmethod
    def served_spec(cls, context: Context, recipe: Recipe) -> InputSpec:
        """The graph's input."""
        spec = context.data.spec
        return spec.with_side(recipe.size) if isinstance(spec, ImageSpec) and recipe.size else spec

    @classmethod
    def training_spec(cls, context: Context, recipe: Recipe) -> InputSpec:
        """What a fit reads, which is what the graph does unless a frozen step comes first."""
        return cls.served_spec(context, recipe)

    @classmethod
    def training_inputs(cls, context: Context, recipe: Recipe, rows: Array) -> Array:  # noqa: ARG003
        """One for each row of the data. Only those of `rows` may be read."""
        return context.data.samples(cls.training_spec(context, recipe))

    @classmethod
    def row_seconds(cls, context: Context, recipe: Recipe) -> float:  # noqa: ARG003
        """The planned time to make one row's training input, beyond decoding it."""
        return 0

    @classmethod
    def normalisers(cls, context: Context) -> Mapping[str, type[Normaliser]]:
        return normalisers_for(context.data.spec)

    def __init__(self, start: Start) -> None:
        super().__init__()
        self.recipe, self.units = start.recipe, start.recipe.units
        self.spec_read = start.sample.spec
        self.normaliser = self.normalisers(start.context)[start.recipe.normalisation](start.sample)

    def prepare(self, inputs: Tensor) -> Tensor:
        """Normalised inputs as the first layer sees them, and as corruption finds them."""
        return self.normaliser.describe(inputs)

    @abstractmethod
    def forward(self, inputs: Tensor, noise: torch.Generator | None = None) -> Tensor: ...

    @abstractmethod
    def reconstruct(self, codes: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """f(x; psi) and what it should equal, each (N, K)."""

    def solve(self, inputs: Array, rows: Array) -> None:
        """Before any step, set the weights that follow from the fit's rows in closed form."""

    def readout_of(self, name: str) -> Readout | None:  # noqa: ARG002
        """If the code already holds a prediction of this target, what picks it out."""
        return None

    def rates(self) -> dict[Tensor, float]:
        """The parameters that learn at a share of the learning rate, with their shares."""
        return {}

    def freeze(self, inputs: Tensor) -> None:
        """Make the weights final, on some training inputs. Readouts come after."""

    def round_less(self) -> bool:
        """Turn to a slower and more exact int8 form. Returns whether there is one."""
        return False

    def description(self) -> Description:
        """What of its training inputs novelty is measured on."""
        size = math.prod(self.spec_read.shape)
        if not isinstance(self.spec_read, ImageSpec):
            return Description([np.arange(size)], lambda _: "x", "columns")
        scattered = np.random.default_rng(0).permutation(size)[:_DESCRIBED_PIXELS]
        return Description([np.sort(scattered)], lambda _: "x", "pixels")

    def filters(self) -> Tensor | None:
        """For the report: the first layer's weights as (units, planes, H, W)."""
        return None

    def recorded(self) -> dict[str, Any]:
        """The recipe, for the manifest."""
        return self.recipe.model_dump(mode="json", exclude={"backbone"})

    def emit(self, graph: Graph, parts: Mapping[str, slice], int8: bool) -> list[str]:  # noqa: ARG002
        """Write each part of the code, and return their names. Tracing does, but for int8."""
        codes = graph.include(graph.traced(_Served(self)))
        return graph.sliced(codes, parts.values())

    @torch.no_grad()
    def encode(self, inputs: Array, rows: Array | None = None) -> Tensor:
        """The test-time codes of training inputs, (N, J)."""
        rows = np.arange(len(inputs)) if rows is None else rows
        was_training, device = self.training, next(self.parameters()).device
        self.eval()
        codes = torch.empty(len(rows), self.units, device=device)
        size = int(np.clip(2**20 // inputs[0].size, 16, 1024))
        for at in range(0, len(rows), size):
            x = torch.from_numpy(inputs[rows[at : at + size]]).to(device)
            codes[at : at + size] = self(self.prepare(self.normaliser(x)))
        self.train(was_training)
        return codes

    def encode_served(self, samples: Array) -> Tensor:
        """What the graph should give for its own input."""
        return self.encode(samples)

    def inputs_as_served(self, samples: Array, int8: bool) -> Array:  # noqa: ARG002
        """What either graph makes of its input before the trained layers."""
        return samples


class _Served(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        codes: Tensor = self.encoder(self.encoder.prepare(self.encoder.normaliser(x)))
        return codes


def batch_for(data: Dataset) -> int:
    """A GP needs rows of one class to meet in a batch."""
    for_classes = 16 * math.ceil(len(data.label.target.classes) / 6)
    return int(np.clip(for_classes, 64 if len(data) < 5000 else 128, 256))


def schedule(data: Dataset, given: Recipe, batch: int, epochs: int, least: int) -> dict[str, Any]:
    """The batch size, and the steps that make so many passes over the data."""
    batch = given.batch if "batch" in given.model_fields_set else batch
    return {"batch": batch, "steps": max(least, epochs * len(data) // batch)}


def at_most_side(spec: ImageSpec, side: int) -> int | None:
    return side if spec.height * spec.width > side**2 else None
