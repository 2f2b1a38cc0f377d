"""A frozen backbone whose features, computed once, stand in for the pixels."""

import json
import logging
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from npga.errors import InputError, NotFoundError
from npga.inputs.spec import Array, ImageSpec
from npga.machine import require_extra
from npga.training.graph import OPSET, Graph

_BATCH = {"cpu": 16, "cuda": 128}


class Backbone(nn.Module):
    """uint8 samples to (N, D) features, by any vision model that transformers can load.

    Its `spec` starts at the size that the model wants. Under any other, it resizes the samples.
    """

    def __init__(
        self, name: str, spec: ImageSpec, size: int | None, depth: int | None = None
    ) -> None:
        super().__init__()
        require_extra("pretrained")
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self.model = transformers.AutoModel.from_pretrained(
                name, use_safetensors=True, dtype=torch.float32
            )
            path = transformers.utils.cached_file(name, "preprocessor_config.json")
            statistics = json.loads(Path(str(path)).read_bytes())
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise NotFoundError(f"the backbone {name!r} cannot be loaded: {cause}") from None
        self.mean = nn.Buffer(255 * torch.tensor(statistics["image_mean"])[:, None, None])
        self.gain = nn.Buffer(1 / (255 * torch.tensor(statistics["image_std"])[:, None, None]))
        self.name = Path(name).name if Path(name).is_dir() else name
        self.side, self.depth = size or self._side(), depth
        self.spec = spec.model_copy(update={"height": self.side, "width": self.side})
        self.eval().requires_grad_(False)
        if depth:
            self._cut(depth)

    def forward(self, x: Tensor) -> Tensor:
        images = x.reshape(-1, *self.spec.shape[-3:]).movedim(3, 1).float()
        if not self.spec.height == self.spec.width == self.side:
            images = nn.functional.interpolate(images, self.side, mode="bicubic")
        pixels = ((images - self.mean) * self.gain).contiguous(memory_format=torch.channels_last)
        hidden = self.model(pixel_values=pixels).last_hidden_state
        if hidden.dim() == 4:  # A convolutional map.
            features = hidden.mean(dim=(2, 3))
        else:  # Tokens: the class token, and the mean of the patches.
            features = torch.cat([hidden[:, 0], hidden[:, 1:].mean(dim=1)], dim=1)
        flat: Tensor = features.reshape(-1, len(self.spec.views) * features.shape[1])
        return flat

    @torch.no_grad()
    def features(self, samples: Array, advance: Callable[[float], None] = lambda _: None) -> Array:
        batches, size = [], _BATCH[self.mean.device.type]
        for at in range(0, len(samples), size):
            x = torch.tensor(samples[at : at + size], device=self.mean.device)
            batches.append(self(x).cpu().numpy())
            advance(len(x) / len(samples))
        return np.concatenate(batches)

    def emit(self, graph: Graph, x: str) -> str:
        example = torch.zeros(2, *self.spec.shape, dtype=torch.uint8)
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                self.cpu(),
                (example,),
                dynamic_shapes=({0: "N"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        inner = onnx.compose.add_prefix(
            program.model_proto, f"backbone_{len(graph.proto.node)}/"
        ).graph
        graph.op("Identity", x, name=inner.input[0].name)
        for node in inner.node:
            node.ClearField("metadata_props")  # Stack traces, with the trainer's paths in them.
        graph.proto.node.extend(inner.node)
        graph.proto.initializer.extend(inner.initializer)
        return str(inner.output[0].name)

    def _cut(self, depth: int) -> None:
        """Early features are quicker, and can suit images unlike those that the model knows."""
        lists = (module for module in self.model.modules() if isinstance(module, nn.ModuleList))
        blocks = next(lists, nn.ModuleList())
        if depth > len(blocks):
            raise InputError(
                f"depth is {depth}, but {self.name} has {len(blocks)} stages or layers"
            )
        del blocks[depth:]
        try:
            self(torch.zeros(1, *self.spec.shape))
        except (RuntimeError, IndexError):
            raise InputError(f"{self.name} does not run without its last stages") from None

    def _side(self) -> int:
        """224 pixels where the backbone takes any size. Even small images gain from that many."""
        config = self.model.config
        return 224 if config.model_type.startswith("dinov2") else getattr(config, "image_size", 224)
