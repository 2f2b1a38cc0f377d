"""A small backbone that learns, on the user's images, to give a larger one's embedding."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from npga.inputs.spec import Array
from npga.training.backbones.frozen import Backbone
from npga.training.backbones.published import backbone_for, features_for
from npga.training.backbones.trunk import Trunk
from npga.training.config import Recipe
from npga.training.data.rows import at_most
from npga.training.readouts.linear import CodeSpace
from npga.training.run import ranks
from npga.training.run.checkpoints import digest
from npga.training.run.context import Context

_MOST_ROWS, _MOST_STEPS, _EPOCHS, _BATCH = 2400, 400, 8, 32
_RATE_WITH_BATCH_NORM, _RATE_WITHOUT, _HEAD_RATE = 1.5e-3, 5e-5, 3e-4
_FROZEN = 1 / 6
"""The share of the weights, from the input on, that stay as they are."""
_WINDOW, _LEAST_AREA = 9 / 14, 0.35
"""Crops of at least that share of an image are shown at this share of the trunk's side."""
_LABEL_LENGTH = 0.5
_KEPT = 0.6
"""How much of the change to the weights is kept. It errs less than all of it, or none (Wortsman and
others, 2022)."""


def teacher_for(context: Context, recipe: Recipe) -> Backbone:
    whole = {"backbone": recipe.teacher, "size": None, "depth": None, "teacher": None}
    return backbone_for(context, recipe.changed(whole))


def taught_backbone(context: Context, recipe: Recipe) -> Backbone:
    """With a teacher, it has learned once in a run, and from no row of `context.unseen`."""
    published = backbone_for(context, recipe)
    if not recipe.teacher:
        return published
    trunk = context.once((published, recipe.teacher), lambda: _distil(context, recipe, published))
    return backbone_for(context, recipe, trunk)


def _distil(context: Context, recipe: Recipe, published: Backbone) -> Trunk:
    rows = at_most(np.setdiff1d(np.arange(len(context.data)), context.unseen), _MOST_ROWS)
    wanted = _targets(context, teacher_for(context, recipe), rows)
    head = _Head(_embeddings(context, published, rows), wanted)
    samples = torch.from_numpy(context.data.some(published.spec, rows))
    steps = min(_MOST_STEPS, -(-_EPOCHS * len(rows) // _BATCH))

    student, rate = _student(published.trunk)
    groups = [{"params": student.parameters()}, {"params": head.parameters()}]
    optimiser = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [rate, _HEAD_RATE], max(steps, 20), pct_start=0.15, anneal_strategy="linear"
    )
    context.progress.begin(f"{recipe.backbone} learns from {recipe.teacher}")
    random, device = np.random.default_rng(context.seed), context.device
    for batch in _batches(len(rows), steps, random):
        planes = published.planes(samples[batch].to(device))
        crops = torch.cat([_crop(image, student.side, random) for image in planes])
        with torch.autocast(device.type, torch.bfloat16, enabled=ranks.has_bfloat16(device)):
            embedding = student.features(crops.contiguous(memory_format=torch.channels_last))[-1]
        found = head(embedding.float().reshape(len(batch), -1))
        optimiser.zero_grad()
        torch.autograd.backward(-functional.cosine_similarity(found, wanted[batch]).mean())
        optimiser.step()
        schedule.step()
        context.progress.advance(1 / steps)
    return _part_way(published.trunk, student)


class _Head(nn.Module):
    """From the student's embedding to the targets. It starts as their ridge regression."""

    def __init__(self, embeddings: Tensor, wanted: Tensor) -> None:
        super().__init__()
        self.centre, self.spread = embeddings.mean(dim=0), embeddings.std() + 1e-6
        [start] = CodeSpace((embeddings - self.centre) / self.spread).ridge(wanted, [0.7])
        self.weight, self.bias = nn.Parameter(start.weight), nn.Parameter(start.bias)

    def forward(self, embeddings: Tensor) -> Tensor:
        return torch.addmm(self.bias, (embeddings - self.centre) / self.spread, self.weight)


def _embeddings(context: Context, backbone: Backbone, rows: Array) -> Tensor:
    features = features_for(context, backbone).including(rows)
    return torch.from_numpy(features[np.ix_(rows, backbone.embedding)]).float().to(context.device)


def _targets(context: Context, teacher: Backbone, rows: Array) -> Tensor:
    """The teacher's embedding of each whole image, and beside it the label."""

    def of_unit_length(centred: Tensor) -> Tensor:
        return centred / (centred.square().sum(dim=1).mean().sqrt() + 1e-12)

    embeddings, label = _embeddings(context, teacher, rows), context.data.label
    labels = (label.unexplained(rows) - label.mean).nan_to_num().to(context.device)
    centred = embeddings - embeddings.mean(dim=0)
    return torch.cat([of_unit_length(centred), _LABEL_LENGTH * of_unit_length(labels)], dim=1)


def _student(trunk: Trunk) -> tuple[Trunk, float]:
    """A copy that learns, and its rate. Dropout stays off, since no seed would fix it."""
    student = copy.deepcopy(trunk).to(memory_format=torch.channels_last)
    student.side, student.layers = round(_WINDOW * trunk.side), min(1, trunk.layers)
    weights = list(student.parameters())
    for weight in weights[int(_FROZEN * len(weights)) :]:
        weight.requires_grad_()
    for module in student.modules():
        if isinstance(module, nn.Conv2d) and module.groups > 1:
            module.requires_grad_(False)  # On a CPU these few weights' gradient is half the time.
    norms = [module for module in student.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.training = norm.weight.requires_grad
    return student, _RATE_WITH_BATCH_NORM if norms else _RATE_WITHOUT


def _batches(rows: int, steps: int, random: np.random.Generator) -> Iterator[list[int]]:
    order = np.concatenate([random.permutation(rows) for _ in range(steps * _BATCH // rows + 1)])
    return (order[step * _BATCH : (step + 1) * _BATCH].tolist() for step in range(steps))


def _crop(image: Tensor, side: int, random: np.random.Generator) -> Tensor:
    """A random window of (3, H, W), mirrored half of the time, as (1, 3, side, side)."""
    size, stretch = np.array(image.shape[1:]), (4 / 3) ** (random.uniform(-1, 1) * np.r_[0.5, -0.5])
    window = (size * stretch * random.uniform(_LEAST_AREA, 1) ** 0.5).clip(1, size).astype(int)
    top, left = random.integers(size - window + 1)
    cut = image[None, :, top : top + window[0], left : left + window[1]]
    resized: Tensor = functional.interpolate(cut, (side, side), mode="bilinear", antialias=True)
    return resized.flip(3) if random.random() < 0.5 else resized


def _part_way(published: Trunk, student: Trunk) -> Trunk:
    trunk, learned = copy.deepcopy(published), student.state_dict()
    values = {k: v for k, v in trunk.state_dict().items() if v.is_floating_point()}
    for name, value in values.items():
        value.lerp_(learned[name], _KEPT)
    trunk.stamp = digest(*(value.cpu().numpy() for value in values.values()))
    return trunk
