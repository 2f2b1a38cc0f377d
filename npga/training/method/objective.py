"""The NPGA: an encoder, one head for each guided target, and the loss that joins them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from npga.errors import InputError
from npga.inputs.spec import Target
from npga.training.config import HeadSettings, Recipe
from npga.training.encoders import ENCODERS
from npga.training.encoders.base import Start
from npga.training.guidance import GPGuidance, ParametricGuidance, default_latent
from npga.training.preprocessing.augment import corrupt
from npga.training.preprocessing.normalisation import Sample
from npga.training.run.context import Context
from npga.training.targets.base import Observed


class Head(nn.Module):
    """Guides one part of the code towards one target: (1 - beta) L_LR + beta L_GP."""

    def __init__(
        self,
        observed: Observed,
        part: slice,
        settings: HeadSettings,
        beta: float,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.observed, self.part, self.weight, self.beta = observed, part, settings.weight, beta
        units = part.stop - part.start
        self.parametric = ParametricGuidance(units, observed.width)
        self.gp = GPGuidance(
            units,
            kernel=settings.kernel or observed.kernel,
            latent=settings.latent or default_latent(observed.width),
            scale=settings.scale,
            noise=settings.noise,
            generator=generator,
        )

    def forward(self, codes: Tensor, values: Tensor) -> Tensor:
        own, beta, terms = codes[:, self.part], self.beta, []
        if beta < 1:
            terms.append((1 - beta) * self.observed.parametric_loss(self.parametric(own), values))
        if beta > 0:
            terms.append(beta * self.gp(own, self.observed.encode(values)))
        return self.weight * torch.stack(terms).sum()


class Network(nn.Module):
    """L = (1 - alpha) L_auto + alpha sum_heads weight ((1 - beta) L_LR + beta L_GP)."""

    def __init__(self, context: Context, recipe: Recipe, sample: Sample) -> None:
        super().__init__()
        targets, generator = context.data.targets, torch.Generator().manual_seed(context.seed)
        self.recipe = recipe
        self.parts = divide_code(recipe, [observed.target for observed in targets])
        start = Start(context, recipe, sample, self.parts, generator)
        self.encoder = ENCODERS[recipe.encoder](start)
        self.heads = {
            i: Head(observed, self.parts[name], recipe.head(name, i == 0), recipe.beta, generator)
            for i, observed in enumerate(targets)
            if (name := observed.target.name) in self.parts
        }
        self.guides = nn.ModuleList(self.heads.values())
        if recipe.decoder == "gp":
            latent = sum(len(head.gp.projection) for head in self.heads.values()) or None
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

    def read_for(self, name: str) -> slice:
        """The units that a target's readout takes: no content, unless it has no part of its own.

        A label that the factors track is read from its own part alone.
        """
        if name not in self.parts:
            return slice(None)
        protected = (head.part for head in self.heads.values() if head.observed.confounding)
        whole = slice(max(head.part.stop for head in self.heads.values()))
        return next(protected, whole) if self.parts[name].start == 0 else whole

    def _reconstruction_loss(self, codes: Tensor, clean: Tensor) -> Tensor:
        """L_auto = (1/K) sum_n sum_k (y_nk - f_k(x_n))^2, or the GPLVM's loss in its place."""
        if self.recipe.decoder == "gp":
            loss: Tensor = self.data_gp(codes, clean.flatten(1) / clean.std())
            return loss
        drawn, wanted = self.encoder.reconstruct(codes, clean)
        return nn.functional.mse_loss(drawn.float(), wanted.float()) * len(codes)


def divide_code(recipe: Recipe, targets: Sequence[Target]) -> dict[str, slice]:
    """The content takes an eighth of the units, or all that heads of given sizes leave.

    The label takes half of the rest, and the guided factors share the other half evenly.
    """
    settings = {t.name: recipe.head(t.name, i == 0) for i, t in enumerate(targets)}
    if unknown := {*recipe.heads, recipe.angle or targets[0].name} - settings.keys():
        raise InputError(f"the recipe names {unknown.pop()!r}, which is not the label or a factor")
    label = targets[0].name
    sizes = {name: head.units for name, head in settings.items() if head.weight or name == label}
    if not label:  # With no label, the content takes its place.
        sizes = {(label := content_name(targets)): None} | {n: u for n, u in sizes.items() if n}
    left = recipe.units - sum(units or 0 for units in sizes.values())
    content = recipe.content * (left if all(sizes.values()) else min(recipe.units // 8, left // 2))
    if content > 0 and targets[0].name:
        sizes[content_name(targets)], left = content, left - content
    open_factors = [name for name, units in sizes.items() if not units and name != label]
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


def content_name(targets: Sequence[Target]) -> str:
    """A column may have the name already."""
    name = "content"
    while any(target.name == name for target in targets):
        name += "_"
    return name
