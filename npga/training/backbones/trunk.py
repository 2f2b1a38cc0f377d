"""A vision model of transformers' or timm's, without its classifier."""

import inspect
from collections.abc import Sequence
from math import isqrt
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from npga.errors import InputError
from npga.training.backbones.oddity import Oddity
from npga.training.backbones.weights import Weights, unloadable

EPSILON = 1e-6
_MOST_BYTES = 2**31 - 2**27
"""An ONNX file holds 2 GB, and the head needs some of them."""
_PROBES = ("black", "red", "lime", "blue")


class Trunk(nn.Module):
    """Standardised RGB planes of any size to (N, D) features, in `groups` of one kind each.

    With `layers`, so many evenly spaced depths each give their class token, if they have one, and
    the mean, maximum and deviation over their patches. The last group is the model's own embedding,
    which stands in for the last class token.
    """

    def __init__(
        self, weights: Weights, size: int | None = None, depth: int | None = None, layers: int = 0
    ) -> None:
        super().__init__()
        self.weights, self.depth, self.layers = weights, depth, layers
        self.stamp = weights.stamp
        """It changes if the weights do."""
        whole, processor, untrained = _load(weights)
        self.model = getattr(whole, "vision_model", whole)
        self.projection = getattr(whole, "visual_projection", nn.Identity())
        self.has_pooler = not any("pooler" in name for name in untrained)
        if 4 * sum(weight.numel() for weight in self.parameters()) > _MOST_BYTES:
            raise InputError(f"{weights.name} is larger than the 2 GB that an ONNX file can hold")
        probes = [Image.new("RGB", (64, 64), colour) for colour in _PROBES]
        shown = processor(images=probes, return_tensors="pt")["pixel_values"].float()
        black, *primaries = shown[:, :, shown.shape[2] // 2, shown.shape[3] // 2]
        gains, order = ((torch.stack(primaries) - black) / 255).max(dim=0)
        self.colours = order.tolist(), gains[:, None, None], black[:, None, None]
        """What its own preprocessor does to pixels: the planes' order, gains and offsets."""
        self.side = size or self._own_side() or shown.shape[2]
        self.eval()
        if depth:
            self._cut(depth)
        self.groups, self.operations = self._measure()
        """The groups' widths, and the arithmetic of one image's forward pass."""

    @property
    def width(self) -> int:
        return sum(self.groups)

    def forward(self, planes: Tensor, oddity: Oddity | None = None) -> Tensor:
        return torch.cat(self.features(planes, oddity), dim=1)

    def features(self, planes: Tensor, oddity: Oddity | None = None) -> list[Tensor]:
        """With `oddity`, which needs `layers`, its columns come before the groups."""
        output = self._run(planes)
        leading, patches = self._tokens(output.last_hidden_state)
        if not self.layers:  # The class token is trained to sum an image up only at the end.
            return [*([] if self.depth else leading), patches.mean(dim=1)]
        groups = [oddity(self._local(output.hidden_states))] if oddity else []
        for at in self.taps(len(output.hidden_states)):
            token, cells = self._tapped(output.hidden_states[at])
            mean = cells.mean(dim=1)
            deviation = ((cells - mean[:, None]).square().mean(dim=1) + EPSILON).sqrt()
            groups += [mean, cells.amax(dim=1), deviation, *token]
        pooled = getattr(output, "pooler_output", None)
        if pooled is None or not self.has_pooler:
            pooled = (*leading, patches.mean(dim=1))[0]
        return [*groups[: len(groups) - len(token)], self.projection(pooled.flatten(1))]

    def patches(self, planes: Tensor) -> Tensor:
        """(N, T, D): those that an `Oddity` reads."""
        return self._local(self._run(planes).hidden_states)

    def local_tap(self, states: int) -> int:
        """The last tap but one, where a patch still tells of its own place."""
        return self.taps(states)[-2:][0]

    def taps(self, states: int) -> range:
        step = max(1, states // self.layers)
        return range(states - 1, -1, -step)[: self.layers][::-1]

    def recorded(self) -> dict[str, Any]:
        named = {"backbone": self.weights.name, "revision": self.weights.revision}
        return named | {"depth": self.depth, "size": self.side}

    def _run(self, planes: Tensor) -> Any:
        if planes.shape[2:] != (self.side, self.side):
            planes = functional.interpolate(planes, self.side, mode="bicubic")
        return self.model(pixel_values=planes, **self._options(planes))

    def _local(self, states: Sequence[Tensor]) -> Tensor:
        return self._tapped(states[self.local_tap(len(states))])[1]

    def _tapped(self, state: Tensor) -> tuple[list[Tensor], Tensor]:
        if state.dim() == 3:  # A transformer's layers read their input through such a norm.
            state = functional.layer_norm(state, state.shape[2:], eps=EPSILON)
        return self._tokens(state)

    def _tokens(self, state: Tensor) -> tuple[list[Tensor], Tensor]:
        """The class token, if there is one, and the (N, T, D) patches without any registers."""
        if state.dim() == 4:
            return [], state.flatten(2).transpose(1, 2)
        registers = getattr(self.model.config, "num_register_tokens", 0)
        extra = state.shape[1] - isqrt(state.shape[1] - registers) ** 2
        return [state[:, 0]] if extra else [], state[:, extra:]

    def _options(self, planes: Tensor) -> dict[str, Any]:
        options: dict[str, Any] = {"output_hidden_states": bool(self.layers)}
        taken, config = inspect.signature(self.model.forward).parameters, self.model.config
        if "interpolate_pos_encoding" in taken:
            options["interpolate_pos_encoding"] = self.side != self._own_side()
        if "noise" in taken:  # A masked autoencoder would drop and shuffle patches at random.
            config.mask_ratio = 0.0
            ranks = torch.arange((self.side // config.patch_size) ** 2, device=planes.device)
            options["noise"] = ranks.float().expand(planes.shape[0], -1)
        return options

    def _cut(self, depth: int) -> None:
        """Early features are quicker, and can suit images unlike those that the model knows."""
        lists = (module for module in self.model.modules() if isinstance(module, nn.ModuleList))
        blocks = next(lists, nn.ModuleList())
        if depth > len(blocks):
            has = f"{len(blocks)} stages or layers that can be cut"
            raise InputError(f"depth is {depth}, but {self.weights.name} has {has}")
        del blocks[depth:]

    @torch.no_grad()
    def _measure(self) -> tuple[list[int], int]:
        try:
            with FlopCounterMode(display=False) as counter:
                groups = self.features(torch.zeros(1, 3, self.side, self.side))
        except (AssertionError, RuntimeError, IndexError, TypeError, ValueError) as error:
            how = " without its last stages" if self.depth else ""
            cause = str(error).splitlines()[0]
            raise InputError(
                f"{self.weights.name} does not run{how} on images of {self.side} pixels: {cause}"
            ) from None
        return [group.shape[1] for group in groups], counter.get_total_flops()

    def _own_side(self) -> int | None:
        """DINOv2 takes any size, and is usually given 224 pixels."""
        config = self.model.config
        return (
            224 if config.model_type.startswith("dinov2") else getattr(config, "image_size", None)
        )


def _load(weights: Weights) -> tuple[Any, Any, list[str]]:
    """The model, its preprocessor, and the names of the weights that were not published."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    safely = {"trust_remote_code": False, "local_files_only": True}
    try:
        model, loading = transformers.AutoModel.from_pretrained(
            weights.folder,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
            **safely,
        )
        processor = transformers.AutoImageProcessor.from_pretrained(weights.folder, **safely)
    except (OSError, ValueError, ImportError) as error:
        raise unloadable(weights.name, error) from None
    return model, processor, list(loading["missing_keys"])
