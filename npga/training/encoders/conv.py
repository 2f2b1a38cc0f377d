"""A small convolutional encoder, shaped to be quick on a CPU."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from npga.inputs.spec import ImageSpec
from npga.training.config import Recipe
from npga.training.encoders.base import Start, at_most_side, batch_for, schedule
from npga.training.encoders.windowed import WindowedEncoder, is_large, windowed_defaults
from npga.training.graph import Graph, quantise, snapped
from npga.training.preprocessing.augment import window_side
from npga.training.run.context import Context

_EPSILON = 1e-5
_HEADROOM = 1.5
"""A channel's int8 range, over the largest activation that calibration saw in it."""
_LEAST_PEAK = 0.2
"""A channel that was quiet in calibration is taken to reach this share of its layer's peak."""


@dataclass(frozen=True)
class Layer:
    inputs: int
    outputs: int
    kernel: int
    stride: int
    pooled: bool
    positions: int

    @property
    def products(self) -> int:
        return self.positions * self.kernel**2 * self.inputs * self.outputs


def plan_layers(spec: ImageSpec, recipe: Recipe) -> list[Layer]:
    """Large images get a strided first layer. Maps are halved until they are a few cells wide."""
    height, width, inputs = spec.height, spec.width, len(spec.views) * spec.channels
    layers, widths = [], (*recipe.channels, recipe.units)
    window = window_side(min(height, width), recipe.crop)
    for i, outputs in enumerate(widths):
        kernel, stride = (5, 2) if i == 0 and is_large(spec) else (3, 1)
        height, width, window = (-(-side // stride) for side in (height, width, window))
        pooled = i < len(widths) - 1 and min(height, width) >= 6 and window >= 2
        layers.append(Layer(inputs, outputs, kernel, stride, pooled, height * width))
        height, width, window, inputs = height >> pooled, width >> pooled, window >> pooled, outputs
    return layers


class Block(nn.Module):
    """Convolve, pool, batch-normalise, rectify.

    Pooling first leaves the rest a quarter of the work. The norm has no learned scale, so its
    gain is positive, passes through the pooling, and folds into the convolution at export.
    """

    def __init__(self, layer: Layer, generator: torch.Generator) -> None:
        super().__init__()
        self.layer = layer
        shape = (layer.outputs, layer.inputs, layer.kernel, layer.kernel)
        weight = torch.randn(shape, generator=generator) / math.sqrt(3 * math.prod(shape[1:]))
        self.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last))
        self.bias = nn.Parameter(torch.zeros(layer.outputs))
        self.mean = nn.Buffer(torch.zeros(layer.outputs))
        self.variance = nn.Buffer(torch.ones(layer.outputs))
        self.steps = nn.Buffer(torch.ones(layer.outputs))
        """What 1 stands for in each channel of the int8 graph's output."""

    def forward(self, x: Tensor, last: bool) -> Tensor:
        x = functional.conv2d(x, self.weight, None, self.layer.stride, self.layer.kernel // 2)
        if self.layer.pooled:
            x = functional.max_pool2d(x, 2)
        ones = torch.ones_like(self.bias)
        x = functional.batch_norm(
            x, self.mean, self.variance, ones, self.bias, self.training, 0.2, _EPSILON
        )
        return (functional.max_pool2d(x, list(x.shape[2:])) if last else x).relu()

    def emit(self, graph: Graph, x: str, part: slice, input_steps: Tensor | None = None) -> str:
        """With `input_steps`, both the input and the output are uint8."""
        gain = (self.variance[part] + _EPSILON).rsqrt()
        weight = self.weight[part] * gain[:, None, None, None]
        bias = self.bias[part] - self.mean[part] * gain
        shape: dict[str, Any] = {
            "strides": [self.layer.stride] * 2,
            "pads": [self.layer.kernel // 2] * 4,
        }
        if input_steps is None:
            x = graph.op("Relu", graph.op("Conv", x, weight, bias, **shape))
        else:
            # The operator has one step for a whole map, so each channel's goes into the weights.
            # A zero point of 0 clips negative sums, which is the rectifier.
            levels, steps = quantise(weight * input_steps[:, None, None])
            weights = (levels, steps / self.steps[part], np.zeros(len(steps), np.int8))
            unit, offset = (1.0, np.array(0, np.uint8)), (bias / steps).round().int()
            x = graph.op("QLinearConv", x, *unit, *weights, *unit, offset, **shape)
        if self.layer.pooled:
            x = graph.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
        return x


class ConvEncoder(WindowedEncoder):
    """Blocks, then each last channel's largest response."""

    settings = WindowedEncoder.settings | {"channels"}
    has_int8 = True

    @classmethod
    def defaults(cls, context: Context, given: Recipe) -> dict[str, Any]:
        data, spec = context.data, context.data.spec
        assert isinstance(spec, ImageSpec)
        return {
            **schedule(data, given, batch_for(data), epochs=80, least=400),
            **windowed_defaults(spec, len(data.label.target.classes), given),
            "size": at_most_side(spec, 96),
            # Local contrast would throw away the colour of flat regions.
            "normalisation": "local" if is_large(spec) and spec.channels == 1 else "dataset",
        }

    @classmethod
    def operations(cls, context: Context, recipe: Recipe) -> float:
        spec = cls.training_spec(context, recipe)
        assert isinstance(spec, ImageSpec)
        return 6 * recipe.crop**2 * sum(layer.products for layer in plan_layers(spec, recipe))

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        self.blocks = [
            Block(layer, start.generator) for layer in plan_layers(self.spec, self.recipe)
        ]
        self.layers = nn.ModuleList(self.blocks)

    def forward(self, inputs: Tensor, noise: torch.Generator | None = None) -> Tensor:  # noqa: ARG002
        return self._activations(inputs)[-1].flatten(1)

    @torch.no_grad()
    def freeze(self, inputs: Tensor) -> None:
        batches = (self._activations(self.prepare(self.normaliser(x))) for x in inputs.split(64))
        peaks = [[maps.amax(dim=(0, 2, 3)) for maps in layers] for layers in batches]
        for block, *seen in zip(self.blocks, *peaks, strict=True):
            peak = torch.stack(seen).amax(dim=0)
            block.steps.copy_(peak.clamp(min=_LEAST_PEAK * peak.max() + 1e-6) * _HEADROOM / 255)
        for before, block in pairwise(self.blocks):
            steps = before.steps[:, None, None]
            block.weight.copy_(snapped(block.weight * steps) / steps)

    def filters(self) -> Tensor:
        return self.blocks[0].weight.detach()

    def emit(self, graph: Graph, parts: Mapping[str, slice], int8: bool) -> list[str]:
        """The first block stays in float32: with so few input planes, int8 is no quicker."""
        op, (first, *middle, last), whole = graph.op, self.blocks, slice(None)
        x = self.normaliser.emit(graph, "x")
        if not self.recipe.whole and self.recipe.crop < 1:
            x = op("Slice", x, [w.start for w in self.read], [w.stop for w in self.read], [2, 3])
        x = first.emit(graph, x, whole)
        if not int8:
            for block in middle:
                x = block.emit(graph, x, whole)
            maps = (last.emit(graph, x, part) for part in parts.values())
            return [op("Flatten", op("GlobalMaxPool", each)) for each in maps]
        x = op("QuantizeLinear", x, first.steps, np.zeros(len(first.steps), np.uint8), axis=1)
        for before, block in pairwise(self.blocks):
            x = block.emit(graph, graph.may_clip(x), whole, before.steps)
        peaks = graph.may_clip(op("MaxPool", x, kernel_shape=self._last_map()))
        codes = op("Mul", op("Cast", op("Flatten", peaks), to=1), last.steps)
        return graph.sliced(codes, parts.values())

    def _activations(self, inputs: Tensor) -> list[Tensor]:
        # Unlike contiguous(), clone() re-strides a single plane too, and gets the quick kernels.
        outputs = [inputs.clone(memory_format=torch.channels_last)]
        for block in self.blocks:
            outputs.append(block(outputs[-1], last=block is self.blocks[-1]))
        return outputs[1:]

    def _last_map(self) -> list[int]:
        sides = [window.stop - window.start for window in self.read]
        for block in self.blocks:
            sides = [-(-side // block.layer.stride) >> block.layer.pooled for side in sides]
        return sides
