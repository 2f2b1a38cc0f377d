"""A published vision model without its classifier."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from npga.errors import InputError, NotFoundError
from npga.inputs.spec import ImageSpec
from npga.training.config import Recipe
from npga.training.run.context import Context


class Trunk(nn.Module):
    """Standardised RGB planes of any size to (N, D) features, by a model of transformers'."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        name = recipe.backbone
        try:
            self.model = transformers.AutoModel.from_pretrained(
                name, use_safetensors=True, dtype=torch.float32
            )
            path = transformers.utils.cached_file(name, "preprocessor_config.json")
            self.statistics = json.loads(Path(str(path)).read_bytes())
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise NotFoundError(f"the backbone {name!r} cannot be loaded: {cause}") from None
        self.name = Path(name).name if Path(name).is_dir() else name
        self.side, self.depth = recipe.size or self._side(), recipe.depth
        self.eval()
        if self.depth:
            self._cut(self.depth)
        self.width, self.operations = self._measure()
        """D, and the arithmetic of one image's forward pass."""

    def forward(self, planes: Tensor) -> Tensor:
        if planes.shape[2:] != (self.side, self.side):
            planes = nn.functional.interpolate(planes, self.side, mode="bicubic")
        pixels = planes.contiguous(memory_format=torch.channels_last)
        hidden: Tensor = self.model(pixel_values=pixels).last_hidden_state
        if hidden.dim() == 4:  # A convolutional map.
            return hidden.mean(dim=(2, 3))
        patches = hidden[:, 1:].mean(dim=1)
        # The class token is trained to sum the image up only after the last layer.
        return patches if self.depth else torch.cat([hidden[:, 0], patches], dim=1)

    def recorded(self) -> dict[str, Any]:
        return {"backbone": self.name, "depth": self.depth, "size": self.side}

    def _cut(self, depth: int) -> None:
        """Early features are quicker, and can suit images unlike those that the model knows."""
        lists = (module for module in self.model.modules() if isinstance(module, nn.ModuleList))
        blocks = next(lists, nn.ModuleList())
        if depth > len(blocks):
            raise InputError(
                f"depth is {depth}, but {self.name} has {len(blocks)} stages or layers"
            )
        del blocks[depth:]

    def _measure(self) -> tuple[int, int]:
        try:
            with FlopCounterMode(display=False) as counter:
                features = self(torch.zeros(1, 3, self.side, self.side))
        except (RuntimeError, IndexError, ValueError) as error:
            how = " without its last stages" if self.depth else ""
            cause = str(error).splitlines()[0]
            raise InputError(
                f"{self.name} does not run{how} on images of {self.side} pixels: {cause}"
            ) from None
        return features.shape[1], counter.get_total_flops()

    def _side(self) -> int:
        """224 pixels where the backbone takes any size. Even small images gain from that many."""
        config = self.model.config
        return 224 if config.model_type.startswith("dinov2") else getattr(config, "image_size", 224)


def published(context: Context, recipe: Recipe) -> Trunk:
    """The recipe's trunk as it was published, loaded once in a run. It must not be trained."""

    def load() -> Trunk:
        context.progress.begin(f"loading {recipe.backbone}")
        return Trunk(recipe)

    return context.once((Trunk, recipe.backbone, recipe.depth, recipe.size), load)


def spec_for(context: Context, side: int) -> ImageSpec:
    """The data's pictures at a trunk's size, unless the graph's input is settled already."""
    spec = context.shared_input or context.data.spec
    assert isinstance(spec, ImageSpec)
    if spec.decoding.reads_bands:
        raise InputError(f"a backbone reads pictures, but these have {spec.channels} bands")
    return spec if context.shared_input else spec.model_copy(update={"height": side, "width": side})
