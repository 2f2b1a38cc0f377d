"""The NPGA: an encoder, one head for each guided target, and the loss that joins them."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from npga.errors import InputError
from npga.inputs.spec import ImageSpec, InputSpec, RowSpec, Target
from npga.training.augment import corrupt
from npga.training.encoders.base import Encoder
from npga.training.encoders.conv import ConvEncoder
from npga.training.encoders.dense import DenseEncoder, LinearEncoder
from npga.training.encoders.distances import ByClass
from npga.training.encoders.finetuned import FineTunedEncoder
from npga.training.encoders.gradients import Gradients
from npga.training.encoders.normalisation import ByColumn, ByDataset, ByImage, Local, Normaliser
from npga.training.guidance import GPGuidance, ParametricGuidance
from npga.training.recipe import HeadSettings, Normalisation, Recipe


class Head(nn.Module):
    """Guides one part of the code towards one target: (1 - beta) L_LR + beta L_GP."""

    def __init__(
        self,
        target: Target,
        part: slice,
        settings: HeadSettings,
        beta: float,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.part, self.weight, self.beta = part, settings.weight, beta
        units, classes = part.stop - part.start, len(target.classes) or None
        self.parametric = ParametricGuidance(units, classes, target.period)
        self.gp = GPGuidance(
            units,
            classes=classes,
            period=target.period,
            generator=generator,
            **settings.model_dump(exclude={"weight", "units"}),
        )

    def forward(self, codes: Tensor, values: Tensor) -> Tensor:
        terms = ((1 - self.beta, self.parametric), (self.beta, self.gp))
        losses = [share * loss(codes[:, self.part], values) for share, loss in terms if share]
        return self.weight * torch.stack(losses).sum()


class Network(nn.Module):
    """L = (1 - alpha) L_auto + alpha sum_heads weight ((1 - beta) L_LR + beta L_GP)."""

    def __init__(
        self,
        recipe: Recipe,
        spec: InputSpec,
        targets: Sequence[Target],
        sample: Tensor,
        labels: Tensor,
        generator: torch.Generator,
    ) -> None:
        """`sample` and its `labels` are training rows, for what starts from their statistics."""
        super().__init__()
        self.recipe = recipe
        self.parts = divide_code(recipe, targets)
        normaliser = _make_normaliser(recipe.normalisation, spec, sample, labels, targets[0])
        self.encoder = _make_encoder(recipe, spec, normaliser, sample, self.parts, generator)
        self.heads = {
            i: Head(t, self.parts[t.name], recipe.head(t.name, i == 0), recipe.beta, generator)
            for i, t in enumerate(targets)
            if t.name in self.parts
        }
        self.guides = nn.ModuleList(self.heads.values())
        if recipe.decoder == "gp":
            latent = sum(len(head.gp.projection) for head in self.heads.values())
            self.data_gp = GPGuidance(self.encoder.units, latent=latent, generator=generator)

    def forward(self, inputs: Tensor, values: Tensor, noise: torch.Generator) -> Tensor:
        """The two terms of L, (2,), for normalised inputs and their (N, targets) values."""
        recipe, encoder = self.recipe, self.encoder
        clean = encoder.prepare(inputs)
        auto = guidance = clean.new_zeros((), dtype=torch.float32)
        two_passes = recipe.guide_on == "clean" and recipe.corruption_level > 0
        if recipe.alpha < 1 or not two_passes:
            codes = encoder(corrupt(clean, recipe, noise), noise)
        if recipe.alpha < 1:
            auto = self._reconstruction_loss(codes, clean)
        if recipe.alpha > 0:
            codes = encoder(clean, noise) if two_passes else codes
            guidance = sum((head(codes, values[:, i]) for i, head in self.heads.items()), guidance)
        return torch.stack([(1 - recipe.alpha) * auto, recipe.alpha * guidance])

    def _reconstruction_loss(self, codes: Tensor, clean: Tensor) -> Tensor:
        """L_auto = (1/K) sum_n sum_k (y_nk - f_k(x_n))^2, or the GPLVM's loss in its place."""
        if self.recipe.decoder == "gp":
            loss: Tensor = self.data_gp(codes, clean.flatten(1) / clean.std())
            return loss
        drawn, wanted = self.encoder.reconstruct(codes, clean)
        return nn.functional.mse_loss(drawn.float(), wanted.float()) * len(codes)


def divide_code(recipe: Recipe, targets: Sequence[Target]) -> dict[str, slice]:
    """The label takes half of the units, and the guided factors share the rest evenly."""
    settings = {t.name: recipe.head(t.name, i == 0) for i, t in enumerate(targets)}
    if unknown := {*recipe.heads, recipe.angle or targets[0].name} - settings.keys():
        raise InputError(f"the recipe names {unknown.pop()!r}, which is not the label or a factor")
    label = targets[0].name
    sizes = {name: head.units for name, head in settings.items() if head.weight or name == label}
    open_factors = [name for name, units in sizes.items() if not units and name != label]
    left = recipe.units - sum(units or 0 for units in sizes.values())
    each = (left if sizes[label] else left // 2) // max(1, len(open_factors))
    each -= each % 16 if each > 16 else 0  # Integer kernels work on 16 units at a time.
    widths = {name: units or each for name, units in sizes.items()}
    widths[label] = recipe.units - sum(units for name, units in widths.items() if name != label)
    if min(widths.values()) < 1 or widths[label] < (sizes[label] or 0):
        raise InputError(f"{recipe.units} units are too few for the heads; raise recipe.units")
    parts, start = {}, 0
    for name, units in widths.items():
        parts[name] = slice(start, start := start + units)
    return parts


def _make_encoder(
    recipe: Recipe,
    spec: InputSpec,
    normaliser: Normaliser,
    sample: Tensor,
    parts: Mapping[str, slice],
    generator: torch.Generator,
) -> Encoder:
    if recipe.encoder == "conv":
        assert isinstance(spec, ImageSpec)
        return ConvEncoder(
            normaliser, spec, (*recipe.channels, recipe.units), recipe.crop, generator
        )
    if recipe.encoder == "finetuned":
        assert isinstance(spec, ImageSpec)
        return FineTunedEncoder(normaliser, spec, recipe, generator)
    if recipe.encoder == "linear":
        return LinearEncoder(normaliser, sample, parts, generator)
    return DenseEncoder(
        normaliser, sample, recipe.units, recipe.components, generator, recipe.unit_noise
    )


def _make_normaliser(
    kind: Normalisation, spec: InputSpec, sample: Tensor, labels: Tensor, label: Target
) -> Normaliser:
    if isinstance(spec, RowSpec):
        by_class = kind == "classes"
        return ByClass(sample, labels, len(label.classes)) if by_class else ByColumn(sample)
    match kind:
        case "dataset":
            return ByDataset(spec, sample)
        case "image":
            return ByImage(spec)
        case "local" | "log-local":
            return Local(spec, logarithm=kind == "log-local")
        case "gradients":
            return Gradients(spec)
        case "classes":
            raise InputError('the normalisation "classes" is for rows of numbers, not for images')
