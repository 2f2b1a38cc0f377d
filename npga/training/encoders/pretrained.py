"""A frozen backbone whose features, computed once, stand in for the pixels."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from npga.inputs.spec import Array, ImageSpec, RowSpec
from npga.machine import map_in_order
from npga.training.backbones.distilled import taught_backbone, teacher_for
from npga.training.backbones.frozen import Backbone
from npga.training.backbones.published import backbone_for, features_for
from npga.training.config import Recipe, merge
from npga.training.encoders.base import Start
from npga.training.encoders.dense import DenseEncoder, defaults_for_rows
from npga.training.encoders.solved import SolvedLayer
from npga.training.graph import Graph
from npga.training.preprocessing import FOR_FEATURES
from npga.training.preprocessing.normalisation import Normaliser
from npga.training.readouts.description import Description, Oddities
from npga.training.readouts.linear import Readout
from npga.training.run.context import Context

_LAYERS, _CONTENT_UNITS = 4, 384
_OPERATIONS_A_SECOND = {True: 500e9, False: 150e9}
"""On two cores, in int8 and in float32."""
_GPU_SPEED = 40


class PretrainedEncoder(DenseEncoder):
    """On the backbone's features: the GPs' own posterior or, with steps, a dense layer."""

    inputs = ("images",)
    settings = frozenset(
        {"backbone", "depth", "layers", "view", "teacher", "crop", "unit_noise", "components"}
    )
    int8_is_coarse = True

    @classmethod
    def defaults(cls, context: Context, given: Recipe) -> dict[str, Any]:
        dense = defaults_for_rows(context.data, given)
        if given.steps:
            return dense
        return merge(dense, {"layers": _LAYERS}, _solved_units(context, given))

    @classmethod
    def served_spec(cls, context: Context, recipe: Recipe) -> ImageSpec:
        return backbone_for(context, recipe).spec

    @classmethod
    def training_spec(cls, context: Context, recipe: Recipe) -> RowSpec:
        if recipe.teacher:  # It must load too.
            teacher_for(context, recipe)
        return RowSpec.unnamed(backbone_for(context, recipe).width)

    @classmethod
    def training_inputs(cls, context: Context, recipe: Recipe, rows: Array) -> Array:
        return features_for(context, taught_backbone(context, recipe)).including(rows)

    @classmethod
    def row_seconds(cls, context: Context, recipe: Recipe) -> float:
        backbone = backbone_for(context, recipe)
        speed = _OPERATIONS_A_SECOND[backbone.has_int8]
        speed *= _GPU_SPEED if context.device.type == "cuda" else 1
        return len(backbone.views) * backbone.trunk.operations / speed

    @classmethod
    def normalisers(cls, context: Context) -> Mapping[str, type[Normaliser]]:  # noqa: ARG003
        return FOR_FEATURES

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        # Not as a submodule, which would put its weights into the optimiser and the checkpoints.
        self.backbone: Callable[[], Backbone] = partial(
            taught_backbone, start.context, start.recipe
        )
        self.has_int8 = self.backbone().has_int8 and not start.context.shared_input
        self._teacher = partial(teacher_for, start.context, start.recipe)
        self._data = start.context.data
        self._layer = partial(SolvedLayer, self._data, start.parts)
        self.solved: SolvedLayer | None = None

    def solve(self, inputs: Array, rows: Array) -> None:
        if not self.recipe.steps:
            backbone, features = self.backbone(), partial(self.prepared, inputs)
            beyond = [len(self.centre) - backbone.width] * (len(self.centre) > backbone.width)
            self.solved = self._layer(features, rows, backbone.groups + beyond, backbone.embedding)

    def readout_of(self, name: str) -> Readout | None:
        return self.solved.readouts.get(name) if self.solved else None

    def forward(self, inputs: Tensor, noise: torch.Generator | None = None) -> Tensor:
        codes: Tensor = self.solved(inputs) if self.solved else super().forward(inputs, noise)
        return codes

    def round_less(self) -> bool:
        finer = self.backbone().finer()
        self.backbone = lambda: finer
        return True

    def description(self) -> Description:
        backbone = self.backbone()
        columns = backbone.oddities
        oddities = None if columns is None else Oddities(columns, self._data.halves)
        return Description(
            backbone.telling, lambda graph: graph.marks[self.backbone()], "features", oddities
        )

    def recorded(self) -> dict[str, Any]:
        teacher = {"teacher": self._teacher().trunk.weights.name} if self.recipe.teacher else {}
        return super().recorded() | self.backbone().trunk.recorded() | teacher

    def emit(self, graph: Graph, parts: Mapping[str, slice], int8: bool) -> list[str]:
        features = graph.marks[self.backbone()] = self.backbone().emit(graph, int8)
        if not self.solved:
            return self.emit_layer(graph, features, parts, int8=False)
        centred = graph.op("Sub", self.normaliser.emit(graph, features), self.centre)
        return graph.sliced(self.solved.emit(graph, centred), parts.values())

    def encode_served(self, samples: Array) -> Tensor:
        return self.encode(self.backbone().features(samples))

    def inputs_as_served(self, samples: Array, int8: bool) -> Array:
        return np.concatenate(list(map_in_order(self.backbone().served(int8), samples[:, None])))


def _solved_units(context: Context, given: Recipe) -> dict[str, Any]:
    """A part is as wide as the prediction of its target."""
    if "units" in given.model_fields_set:
        return {}
    heads = {
        observed.target.name: {"units": head.units or observed.width}
        for i, observed in enumerate(context.data.targets)
        if observed.target.name
        and ((head := given.head(observed.target.name, i == 0)).weight or not i)
    }
    units = sum(head["units"] for head in heads.values()) + _CONTENT_UNITS
    return {"units": units, "heads": heads, "content": True}
