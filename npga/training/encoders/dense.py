"""The paper's encoder: one layer of noisy rectified units, with a tied linear decoder."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from npga.inputs.spec import Array, ImageSpec
from npga.training.config import Recipe
from npga.training.data.dataset import THUMBNAIL, Dataset
from npga.training.encoders.base import (
    AUGMENTATION,
    Encoder,
    Start,
    at_most_side,
    batch_for,
    schedule,
)
from npga.training.graph import Graph, quantise, snapped
from npga.training.preprocessing.normalisation import ByImage, ImageNormaliser
from npga.training.principal import factor_directions, principal_axes
from npga.training.run.context import Context

_LEAST_STEPS = 200
_ROWS_DECAY = 500
"""Weight decay times steps: strong for a short fit, and fading as the fit grows."""
_NOISY_ROWS = 1000
"""Noise fades past this many rows, where it would blur more than it guards."""
_ERASURE_ROWS = 8000
_EIGEN_SIDE = 1600
"""A larger eigenproblem than this takes seconds."""


class DenseEncoder(Encoder):
    """x = max(0, W y + b) and y' = W' x + c, with y the input less the training mean.

    With `components`, y is first reduced to that many principal components.
    """

    settings = AUGMENTATION | {"unit_noise", "components", "erase"}

    @classmethod
    def defaults(cls, context: Context, given: Recipe) -> dict[str, Any]:
        data = context.data
        if not isinstance(data.spec, ImageSpec):
            return defaults_for_rows(data, given)
        return schedule(data, given, batch_for(data), epochs=30, least=_LEAST_STEPS) | {
            "size": at_most_side(data.spec, THUMBNAIL),
            "units": 1024,
            "corruption": "mask",
            "corruption_level": 0.2,
            "learning_rate": 4e-3,
        }

    @classmethod
    def operations(cls, context: Context, recipe: Recipe) -> float:
        return 9.2 * cls.width(context, recipe) * recipe.units

    @classmethod
    def width(cls, context: Context, recipe: Recipe) -> int:
        """How many values the layer takes."""
        normaliser = cls.normalisers(context)[recipe.normalisation]
        classes = len(context.data.label.target.classes)
        return normaliser.width(cls.training_spec(context, recipe), classes)

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        recipe, units = start.recipe, self.units
        self.rectified, self.has_int8 = True, self.reads_pixels
        inputs = self.normaliser.describe(self.normaliser(start.sample.inputs))
        self.input_shape = inputs.shape[1:]
        inputs = inputs.flatten(1)
        self.centre = nn.Buffer(inputs.mean(dim=0))
        self.basis: Tensor | None
        axes = principal_axes(inputs - self.centre)[0] if recipe.components else None
        self.register_buffer("basis", None if axes is None else axes[: recipe.components])
        width = inputs.shape[1] if self.basis is None else len(self.basis)
        weight = torch.randn(units, width, generator=start.generator)
        self.weight = nn.Parameter(weight / math.sqrt(max(width, units / 4)) / 2)
        self.bias = nn.Parameter(torch.zeros(units))
        self.decoder_bias = nn.Parameter(torch.zeros(width))
        self.label, self.label_part = start.context.data.label, next(iter(start.parts.values()))
        self.erased: Tensor | None
        self.register_buffer("erased", None, persistent=False)

    def solve(self, inputs: Array, rows: Array) -> None:
        label = self.label
        if self.recipe.erase and label.confounding:
            rows = np.random.default_rng(0).permutation(rows[label.known[rows]])[:_ERASURE_ROWS]
            levels = [each[rows] for each in label.confounding.levels]
            wanted = label.wanted(label.values[rows])
            self.erased = factor_directions(self.prepared(inputs, rows), wanted, levels)

    def prepared(self, inputs: Array, rows: Array) -> Tensor:
        """Some training inputs, as the layer sees them."""
        return self.prepare(self.normaliser(torch.from_numpy(inputs[rows]).to(self.centre)))

    @property
    def acting_weight(self) -> Tensor:
        if self.erased is None:
            return self.weight
        own = self.weight[self.label_part]
        return torch.cat([own - own @ self.erased.T @ self.erased, self.weight[len(own) :]])

    @property
    def reads_pixels(self) -> bool:
        return isinstance(self.normaliser, ImageNormaliser)

    def make_linear(self, start: Start) -> None:
        """x = W y, with each part as the leading principal components of the input."""
        inputs, self.rectified = start.sample.inputs, False
        if inputs[0].numel() > _EIGEN_SIDE:
            inputs = inputs[torch.randperm(len(inputs), generator=start.generator)[:_EIGEN_SIDE]]
        axes, _ = principal_axes(self.prepare(self.normaliser(inputs)))
        for part in start.parts.values():
            self.weight.data[part] = axes[torch.arange(part.stop - part.start) % len(axes)]

    def prepare(self, inputs: Tensor) -> Tensor:
        centred = self.normaliser.describe(inputs).flatten(1) - self.centre
        return centred if self.basis is None else centred @ self.basis.T

    def forward(self, inputs: Tensor, noise: torch.Generator | None = None) -> Tensor:
        """Noisy rectified units (Nair and Hinton, 2010): max(0, a + e), e ~ N(0, sigmoid(a))."""
        a = functional.linear(inputs, self.acting_weight, self.bias)
        if not self.rectified:
            return a
        if noise is not None and self.recipe.unit_noise:
            deviation, draws = a.detach().sigmoid().sqrt_(), torch.empty_like(a)
            a = a.addcmul_(deviation, draws.normal_(generator=noise), value=self.recipe.unit_noise)
        return a.relu_()

    def reconstruct(self, codes: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return torch.addmm(self.decoder_bias, codes, self.weight), inputs

    def freeze(self, inputs: Tensor) -> None:  # noqa: ARG002 - Its int8 scales need no data.
        weight, self.erased = self.acting_weight.detach(), None
        weight = weight if self.basis is None else weight @ self.basis
        self.weight, self.basis = (
            nn.Parameter(snapped(weight) if self.reads_pixels else weight),
            None,
        )

    def filters(self) -> Tensor | None:
        return self.weight.detach().reshape(-1, *self.input_shape) if self.reads_pixels else None

    def emit(self, graph: Graph, parts: Mapping[str, slice], int8: bool) -> list[str]:
        return self.emit_layer(graph, "x", parts, int8)

    def emit_layer(self, graph: Graph, x: str, parts: Mapping[str, slice], int8: bool) -> list[str]:
        bias = self.bias - self.weight @ self.centre
        if not int8:
            y = graph.op("Flatten", self.normaliser.emit(graph, x))
            sums = [graph.op("Gemm", y, self.weight[p].T, bias[p]) for p in parts.values()]
        else:
            sums = self._emit_int8(graph, x, parts, bias)
        return [graph.op("Relu", a) for a in sums] if self.rectified else sums

    def _emit_int8(
        self, graph: Graph, x: str, parts: Mapping[str, slice], bias: Tensor
    ) -> list[str]:
        """Affine normalisation passes through the layer: W (y - m) g = (W y - m W 1) g.

        The integer product then takes the pixels as they are, and nothing is rounded.
        """
        op, normaliser = graph.op, self.normaliser
        assert isinstance(normaliser, ImageNormaliser)
        levels, steps = quantise(self.weight)
        planes, zero, step = normaliser.emit_levels(graph, x)
        pixels, totals = op("Flatten", planes), self.weight.sum(dim=1)
        steps, bias = steps * step, bias - totals * zero * step
        if isinstance(normaliser, ByImage):
            _, mean, gain = normaliser.emit_statistics(graph, op("Cast", pixels, to=1), [1])

        def part_sum(part: slice) -> str:
            product = op("Cast", op("MatMulInteger", pixels, levels[part].T), to=1)
            product = op("Mul", product, steps[part])
            if isinstance(normaliser, ByImage):
                product = op("Mul", op("Gemm", mean, -totals[None, part], product), gain)
            return op("Add", product, bias[part])

        return [part_sum(part) for part in parts.values()]


def defaults_for_rows(data: Dataset, given: Recipe) -> dict[str, Any]:
    planned = schedule(data, given, max(128, batch_for(data)), epochs=40, least=_LEAST_STEPS)
    steps = given.steps if "steps" in given.model_fields_set else planned["steps"]
    noise = min(1, math.sqrt(_NOISY_ROWS / len(data)))
    defaults = planned | {
        # Tables often hold columns that are mere noise, which reconstruction would keep alive.
        "alpha": 0.9,
        "corruption_level": 0.1 * noise,
        "unit_noise": 0.3 * noise,
        "learning_rate": 0.01,
        "weight_decay": _ROWS_DECAY / max(steps, _LEAST_STEPS),
        "label": {"kernel": "rbf"},
    }
    if data.label.target.classes:
        return defaults
    # A class survives noise, in the network or in its steps. A number loses its last digits to it.
    quiet = {"corruption_level": 0.1 * noise**2, "learning_rate": 0.01 * math.sqrt(noise)}
    return defaults | quiet | {"alpha": 0.99, "unit_noise": 0}
