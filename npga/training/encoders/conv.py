"""A small convolutional encoder, shaped to be quick on a CPU."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from npga.inputs.spec import ImageSpec
from npga.training.config import Recipe
from npga.training.encoders.base import Start, at_most_side, batch_for, schedule
from npga.training.encoders.blocks import Block, plan_layers
from npga.training.encoders.windowed import WindowedEncoder, is_large, windowed_defaults
from npga.training.graph import Graph, snapped
from npga.training.preprocessing.normalisation import ByImage, ImageNormaliser
from npga.training.run.context import Context

_HEADROOM = 1.5
"""A channel's int8 range, over the largest activation that calibration saw in it."""
_LEAST_PEAK = 0.2
"""A channel that was quiet in calibration is taken to reach this share of its layer's peak."""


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
        first = self.blocks[0].layer
        self._by_cells = (
            first.stride == 2 and first.pooled and not isinstance(self.normaliser, ByImage)
        )
        """Whether int8 begins at the first block. On small images that would be no quicker."""

    def forward(self, inputs: Tensor, noise: torch.Generator | None = None) -> Tensor:  # noqa: ARG002
        return self._activations(inputs)[-1].flatten(1)

    @torch.no_grad()
    def freeze(self, inputs: Tensor) -> None:
        batches = (self._activations(self.prepare(self.normaliser(x))) for x in inputs.split(64))
        peaks = [[maps.amax(dim=(0, 2, 3)) for maps in layers] for layers in batches]
        for block, *seen in zip(self.blocks, *peaks, strict=True):
            peak = torch.stack(seen).amax(dim=0)
            block.steps.copy_(peak.clamp(min=_LEAST_PEAK * peak.max() + 1e-6) * _HEADROOM / 255)
        if self._by_cells:
            self.blocks[0].weight.copy_(snapped(self.blocks[0].weight))
        for before, block in pairwise(self.blocks):
            steps = before.steps[:, None, None]
            block.weight.copy_(snapped(block.weight * steps) / steps)

    def filters(self) -> Tensor:
        return self.blocks[0].weight.detach()

    def round_less(self) -> bool:
        could, self._by_cells = self._by_cells, False
        return could

    def emit(self, graph: Graph, parts: Mapping[str, slice], int8: bool) -> list[str]:
        op, (*before_last, last) = graph.op, self.blocks
        if not int8:
            x = self._emit_window(graph, self.normaliser.emit(graph, "x"))
            for block in before_last:
                x = block.emit(graph, x)
            maps = (last.emit(graph, x, part) for part in parts.values())
            return [op("Flatten", op("GlobalMaxPool", each)) for each in maps]
        x = self._emit_first_as_uint8(graph)
        for before, block in pairwise(self.blocks):
            x = block.emit_int8(graph, graph.may_clip(x), before.steps)
        peaks = graph.may_clip(op("MaxPool", x, kernel_shape=self._last_map()))
        codes = op("Mul", op("Cast", op("Flatten", peaks), to=1), last.steps)
        return graph.sliced(codes, parts.values())

    def _emit_first_as_uint8(self, graph: Graph) -> str:
        first, normaliser = self.blocks[0], self.normaliser
        assert isinstance(normaliser, ImageNormaliser)
        if self._by_cells:
            x, zero, step = normaliser.emit_levels(graph, "x")
            return first.emit_by_cells(graph, self._emit_window(graph, x), zero, step, self._size)
        x = first.emit(graph, self._emit_window(graph, normaliser.emit(graph, "x")))
        zeros = np.zeros(len(first.steps), np.uint8)
        return graph.op("QuantizeLinear", x, first.steps, zeros, axis=1)

    def _emit_window(self, graph: Graph, x: str) -> str:
        if self.recipe.whole or self.recipe.crop == 1:
            return x
        return graph.op(
            "Slice", x, [w.start for w in self.read], [w.stop for w in self.read], [2, 3]
        )

    @property
    def _size(self) -> list[int]:
        return [window.stop - window.start for window in self.read]

    def _activations(self, inputs: Tensor) -> list[Tensor]:
        # Unlike contiguous(), clone() re-strides a single plane too, and gets the quick kernels.
        outputs = [inputs.clone(memory_format=torch.channels_last)]
        for block in self.blocks:
            outputs.append(block(outputs[-1], last=block is self.blocks[-1]))
        return outputs[1:]

    def _last_map(self) -> list[int]:
        sides = self._size
        for block in self.blocks:
            sides = [-(-side // block.layer.stride) >> block.layer.pooled for side in sides]
        return sides
