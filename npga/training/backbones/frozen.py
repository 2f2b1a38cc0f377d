"""A backbone as a fixed map from a model's input to features."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import onnx
import torch
from onnxruntime import InferenceSession
from torch import Tensor, nn

from npga.errors import InputError
from npga.inputs.spec import Array, ImageSpec
from npga.runtime.sessions import open_session
from npga.training.backbones import dinov2
from npga.training.backbones.oddity import Oddity
from npga.training.backbones.trunk import Trunk
from npga.training.graph import Graph
from npga.training.preprocessing.augment import central_window


class Backbone(nn.Module):
    """uint8 samples to (N, D) features: the trunk's, for `view`, or for each view in turn."""

    def __init__(
        self,
        trunk: Trunk,
        spec: ImageSpec,
        crop: float = 1,
        view: str | None = None,
        usual: Sequence[Array] = (),
    ) -> None:
        """Each view's features begin with its oddity among each set of `usual` samples."""
        super().__init__()
        if view not in (None, *spec.views):
            raise InputError(f"setting view: {view!r} is not one of {', '.join(spec.views)}")
        self.views = [i for i, name in enumerate(spec.views) if view in (None, name)]
        self._own_groups = [len(usual)] * bool(usual) + trunk.groups
        self.groups = self._own_groups * len(self.views)
        self.width = sum(self.groups)
        self.trunk, self.spec, self.window = trunk, spec, central_window(spec, crop)
        order, gain, offset = trunk.colours
        self.order = order if spec.channels == 3 else [0, 0, 0]
        self.gain, self.offset = nn.Buffer(gain), nn.Buffer(offset)
        self.has_int8 = dinov2.is_written(trunk)
        self.oddity = Oddity([self._patches(samples) for samples in usual]) if usual else None
        self._is_fine = False
        self._sessions: dict[bool, InferenceSession] = {}
        self.eval().requires_grad_(False)

    @property
    def stamp(self) -> str:
        """All that decides the features of given pixels."""
        trunk = self.trunk
        own = (trunk.side, trunk.depth, trunk.layers, self.spec.shape, self.views, self.window)
        usual = f" {self.oddity.centres.tolist()}" if self.oddity else ""
        return f"{trunk.stamp} {own}{usual}"

    @property
    def embedding(self) -> Array:
        """The columns that hold the model's own embedding of each view."""
        return self._columns(-1)

    @property
    def telling(self) -> list[Array]:
        """The embedding, and the last patches' maxima, in which a small oddity shows."""
        return [self.embedding, self._columns(-3)] if self.trunk.layers else [self.embedding]

    @property
    def oddities(self) -> Array | None:
        """The columns that hold them, (views, sets of usual samples)."""
        return self._columns(0).reshape(len(self.views), -1) if self.oddity else None

    def _columns(self, group: int) -> Array:
        *starts, width = np.cumsum(self._own_groups)
        own = np.split(np.arange(width), starts)[group]
        return np.add.outer(width * np.arange(len(self.views)), own).ravel()

    def forward(self, x: Tensor) -> Tensor:
        features: Tensor = self.trunk(self.planes(x), self.oddity)
        return features.reshape(-1, self.width)

    def planes(self, x: Tensor) -> Tensor:
        image = self.spec.shape[-3:]
        views = x.reshape(-1, len(self.spec.views), *image)[:, self.views]
        planes = views.reshape(-1, *image).movedim(3, 1)[:, self.order][:, :, *self.window]
        return planes.float() * self.gain + self.offset

    @torch.no_grad()
    def _patches(self, samples: Array) -> Tensor:
        batches = torch.tensor(samples, device=self.gain.device).split(4)
        device = self.trunk.model.device
        return torch.cat([self.trunk.patches(self.planes(x).to(device)) for x in batches])

    @torch.no_grad()
    def features(self, samples: Array) -> Array:
        return np.asarray(self(torch.tensor(samples, device=self.gain.device)).cpu())

    def emit(self, graph: Graph, int8: bool) -> str:
        if not self.has_int8:
            return graph.include(self._traced)
        op, side, (rows, columns) = graph.op, self.trunk.side, self.window
        image = self.spec.shape[-3:]
        x = op("Reshape", "x", [-1, len(self.spec.views), *image])
        x = op("Reshape", op("Gather", x, self.views, axis=1), [-1, *image])
        x = op("Slice", x, [rows.start, columns.start], [rows.stop, columns.stop], [1, 2])
        x = op(
            "Cast", op("Gather", op("Transpose", x, perm=[0, 3, 1, 2]), self.order, axis=1), to=1
        )
        x = op("Add", op("Mul", x, self.gain), self.offset)
        if (rows.stop - rows.start, columns.stop - columns.start) != (side, side):
            x = op("Resize", x, "", "", [side, side], axes=[2, 3], mode="cubic")
        write = partial(dinov2.emit, self.trunk, self.oddity, int8, self._is_fine)
        return op(
            "Reshape", graph.one_by_one(write, x) if int8 else write(graph, x), [-1, self.width]
        )

    def finer(self) -> Backbone:
        """The same, with an int8 form that is slower and rounds less."""
        other = copy.copy(self)
        other._is_fine, other._sessions = True, {}
        return other

    def served(self, int8: bool) -> Callable[[Array], Array]:
        """`features`, by onnxruntime on one thread. Images share cores better than products."""
        if int8 not in self._sessions:
            graph = Graph(self.spec)
            graph.named(self.emit(graph, int8), "features", self.width)
            self._sessions[int8] = open_session(graph.serialise(), threads=1)
        return lambda samples: self._sessions[int8].run(None, {"x": samples})[0]

    @cached_property
    def _traced(self) -> onnx.ModelProto:
        return Graph(self.spec).traced(self)
