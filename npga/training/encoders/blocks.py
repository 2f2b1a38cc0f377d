"""The conv encoder's layers: their shapes, and each one in torch, in float32 and in int8."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from npga.inputs.spec import ImageSpec
from npga.training.config import Recipe
from npga.training.encoders.windowed import is_large
from npga.training.graph import Graph, quantise
from npga.training.preprocessing.augment import window_side

_EPSILON = 1e-5
_CHANNELS_LAST, _CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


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

    def emit(self, graph: Graph, x: str, part: slice = slice(None)) -> str:
        weight, bias = self._folded()
        x = graph.op("Conv", x, weight[part], bias[part], **self._geometry)
        return self._emit_pooling(graph, graph.op("Relu", x))

    def emit_int8(self, graph: Graph, x: str, input_steps: Tensor) -> str:
        """From uint8 to uint8. Each input channel's step goes into the weights."""
        weight, bias = self._folded()
        weight = weight * input_steps[:, None, None]
        x = _emit_integer(graph, x, 0, weight, bias, self.steps, **self._geometry)
        return self._emit_pooling(graph, x)

    def emit_by_cells(self, graph: Graph, x: str, zero: float, step: float, size: list[int]) -> str:
        """`emit_int8` for a strided and pooled first layer, on planes of (x - zero) step.

        Integer kernels are slow on so few planes. So each run of four pixels is taken as one, and
        the four filters of a pooling cell are applied at once, each shifted to its place.
        """
        op, layer, (weight, bias) = graph.op, self.layer, self._folded()
        weight, planes, level = weight * step, layer.inputs, round(zero)
        bias = bias + (level - zero) * weight.sum(dim=(1, 2, 3))
        rows, columns = ((side + 1) // 4 for side in size)
        below, right = 4 * rows + 2 - size[0], 4 * columns + 2 - size[1]

        x = op("Reshape", op("Transpose", x, perm=_CHANNELS_LAST), [0, 0, -1])
        x = op("Pad", x, [0, 2, 2 * planes, 0, below, right * planes], np.array(level, np.uint8))
        x = op("Transpose", op("Reshape", x, [0, 0, -1, 4 * planes]), perm=_CHANNELS_FIRST)
        places = product((0, 2), repeat=2)
        shifted = torch.cat([functional.pad(weight, (j, 3 - j, i, 2 - i)) for i, j in places])
        in_runs = shifted.unflatten(3, (2, 4)).movedim(4, 1).flatten(1, 2)
        steps = self.steps.repeat(4)
        x = _emit_integer(graph, x, level, in_runs, bias.repeat(4), steps, strides=[4, 1])
        x = op("Reshape", op("Transpose", x, perm=_CHANNELS_LAST), [0, 0, -1, layer.outputs])
        x = op("Transpose", x, perm=_CHANNELS_FIRST)
        return op("MaxPool", x, kernel_shape=[1, 4], strides=[1, 4])

    def _folded(self) -> tuple[Tensor, Tensor]:
        """The weights and the biases, with the norm in them."""
        gain = (self.variance + _EPSILON).rsqrt()
        return self.weight * gain[:, None, None, None], self.bias - self.mean * gain

    @property
    def _geometry(self) -> dict[str, Any]:
        return {"strides": [self.layer.stride] * 2, "pads": [self.layer.kernel // 2] * 4}

    def _emit_pooling(self, graph: Graph, x: str) -> str:
        if not self.layer.pooled:
            return x
        return graph.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])


def _emit_integer(
    graph: Graph,
    x: str,
    zero: int,
    weight: Tensor,
    bias: Tensor,
    output_steps: Tensor,
    **geometry: Any,
) -> str:
    """The output's zero point of 0 clips negative sums, which is the rectifier."""
    levels, steps = quantise(weight)
    inputs, outputs = ((1.0, np.array(point, np.uint8)) for point in (zero, 0))
    weights = (levels, steps / output_steps, np.zeros(len(steps), np.int8))
    offset = (bias / steps).round().int()
    return graph.op("QLinearConv", x, *inputs, *weights, *outputs, offset, **geometry)
