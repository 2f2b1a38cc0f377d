"""Random changes to a training batch that contradict none of its targets."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from npga.inputs.spec import ImageSpec, Target
from npga.training.config import Recipe


def augment(
    planes: Tensor,
    values: Tensor,
    targets: Sequence[Target],
    recipe: Recipe,
    generator: torch.Generator,
    window: float = 1,
) -> tuple[Tensor, Tensor]:
    """Change normalised images (N, P, H, W), and their (N, targets) values to match.

    A flip or a turn would falsify factors such as pose and the light's direction. So each is
    applied to half of the rows, whose factors become unknown, except the one that
    `recipe.angle` declares to be the image's own angle: a turn is added to that.
    `window` is the share of a side that the result has.
    """
    if planes.dim() != 4:
        return planes, values
    draws = torch.rand(7, len(planes), generator=generator, device=planes.device) * 2 - 1
    if recipe.crop < 1 or recipe.shift or recipe.zoom or recipe.flip or recipe.rotate:
        flipped = (draws[0] > 0) & recipe.flip
        turn = draws[1] * math.radians(recipe.rotate) * (draws[2] > 0)
        reach = (1 - recipe.crop) / 2 + recipe.shift
        zoom = (1 + recipe.zoom) ** draws[3]
        planes = _warp(planes, window, draws[4:6] * reach, zoom, turn, flipped)
        values = values.clone()
        for i, target in enumerate(targets[1:], 1):
            if target.name == recipe.angle and target.period:
                moved, unknown = values[:, i] + turn * (target.period / math.tau), flipped
            else:
                moved, unknown = values[:, i], flipped | (turn != 0)
            values[:, i] = torch.where(unknown, torch.nan, moved)
    if recipe.contrast:
        planes = planes * ((1 + recipe.contrast) ** draws[6])[:, None, None, None]
    return planes, values


def swap_statistics(planes: Tensor, values: Tensor, labels: int) -> tuple[Tensor, Tensor]:
    """Give each image the next one's mean and deviation in each plane, and with them its factors.

    A factor that shows as a tint, a gain or a haze then tells nothing of the labels.
    """
    deviation, mean = torch.std_mean(planes, dim=(2, 3), keepdim=True, correction=0)
    deviation = deviation + 0.01
    swapped = torch.addcmul(mean.roll(1, 0), planes - mean, deviation.roll(1, 0) / deviation)
    return swapped, torch.cat([values[:, :labels], values[:, labels:].roll(1, 0)], dim=1)


def corrupt(inputs: Tensor, recipe: Recipe, generator: torch.Generator) -> Tensor:
    """The denoising autoencoder's input: a share of it zeroed, or Gaussian noise added."""
    if not recipe.corruption_level:
        return inputs
    draws = torch.empty_like(inputs)
    if recipe.corruption == "mask":
        return draws.uniform_(generator=generator).ge_(recipe.corruption_level).mul_(inputs)
    return draws.normal_(0, recipe.corruption_level, generator=generator).add_(inputs)


def window_side(side: int, crop: float) -> int:
    return max(1, round(side * crop))


def central_window(spec: ImageSpec, crop: float) -> list[slice]:
    """Its rows, then its columns."""
    sides = ((side, window_side(side, crop)) for side in (spec.height, spec.width))
    return [slice((side - length) // 2, (side + length) // 2) for side, length in sides]


def _warp(
    planes: Tensor, crop: float, offsets: Tensor, zoom: Tensor, turn: Tensor, flipped: Tensor
) -> Tensor:
    """Sample a window at whole pixels: interpolation would blur what test images keep sharp."""
    height, width = planes.shape[2:]

    def axis(side: int) -> Tensor:
        length = window_side(side, crop)
        return torch.arange(length, device=planes.device) - (length - 1) / 2

    y, x = axis(height)[:, None], axis(width)
    cos, sin, mirror, dx, dy = (
        value[:, None, None]
        for value in (turn.cos() / zoom, turn.sin() / zoom, 1 - 2 * flipped.float(), *offsets)
    )
    columns = (mirror * cos * x + dx * width + width / 2) - mirror * sin * y
    rows = (sin * x + dy * height + height / 2) + cos * y
    index = (
        rows.clamp_(0, height - 1).floor_().mul_(width).add_(columns.clamp_(0, width - 1).floor_())
    )
    flat = index.long().flatten(1)[:, None].expand(-1, planes.shape[1], -1)
    return planes.flatten(2).gather(2, flat).reshape(*planes.shape[:2], *index.shape[1:])
