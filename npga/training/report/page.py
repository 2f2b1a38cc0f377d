"""What the report says. All figures in it come from the validation fits."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from npga.evaluation import pages
from npga.evaluation.answers import Answers
from npga.evaluation.pictures import shown_spec
from npga.inputs.spec import Array, ImageSpec
from npga.store.manifest import REPORT, SUMMARY, Manifest
from npga.training.data.dataset import Dataset
from npga.training.ensemble import Ensemble, Member
from npga.training.fit.rows import at_most
from npga.training.principal import principal_axes
from npga.training.readouts.linear import ridge_probe
from npga.training.report import figures
from npga.training.report.held_out import as_table, held_out_answers, suspects
from npga.training.selection.folds import Fold
from npga.training.targets.base import Observed

PREDICTIONS = "predictions.csv"
_POINTS = 500
_PROBE_ROWS = 1000
_SUSPECTS = 48
_FILTERS = 24


def render_report(ensemble: Ensemble, manifest: Manifest) -> dict[str, bytes]:
    """The page that is served, and the owner's files, which may hold samples and their names."""
    template = pages.template("npga.training.report", "report.html.jinja")
    data, answers = ensemble.main.context.data, held_out_answers(ensemble)
    shared = pages.about(answers) | {
        "manifest": manifest,
        "members": [_member(member) for member in ensemble.members],
        "targets": [observed.target for observed in data.targets],
    }
    private = {
        "suspects": _suspects(data, answers),
        "labelled": int(data.label.known.sum()),
        "filters": _filters(ensemble.main),
    }
    return {
        SUMMARY: template.render(shared, suspects=None, filters=[]).encode(),
        REPORT: template.render(shared | private).encode(),
        PREDICTIONS: as_table(answers, data.name_of),
    }


def _member(member: Member) -> dict[str, Any]:
    fold, targets = member.validation.folds[0], member.context.data.targets
    return {
        "record": member.record,
        "curves": list(_curves(member)),
        "latents": list(_latents(fold, targets)),
        "separation": {
            name: [_part_error(fold, part, observed) for observed in targets]
            for name, part in fold.network.parts.items()
        },
        "errors": [each.error if len(each.rows) else None for each in member.predictions],
    }


def _curves(member: Member) -> Iterator[figures.Curve]:
    if losses := member.final.history.losses:
        yield figures.curve("Reconstruction loss for a row", [np.array(losses)[:, [0, 1]]], ".3g")
        yield figures.curve("Guidance loss for a row", [np.array(losses)[:, [0, 2]]], ".3g")
    if errors := [np.array(f.history.errors) for f in member.validation.folds if f.history.errors]:
        yield figures.curve("Held-out error of a ridge probe", errors, ".1%")


def _sides(fold: Fold, observed: Observed, most: int) -> list[tuple[torch.Tensor, Array]]:
    """Codes and known values, of training rows and then of held-out ones."""
    sides = []
    for codes, rows in ((fold.codes, fold.rows.train), (fold.held_codes, fold.rows.held_out)):
        picked = at_most(np.flatnonzero(observed.known[rows]), most)
        sides.append((codes[picked], observed.values[rows[picked]]))
    return sides


@torch.no_grad()
def _latents(fold: Fold, targets: tuple[Observed, ...]) -> Iterator[dict[str, Any]]:
    """Each head's projection, on its two leading axes. A periodic one is drawn on its circle."""
    recipe = fold.network.recipe
    for index, head in fold.network.heads.items():
        observed = targets[index]
        (seen, values), (unseen, held_values) = _sides(fold, observed, _POINTS)
        if len(seen) < 2:
            continue
        latent = torch.cat([seen, unseen])[:, head.part]
        if recipe.steps and recipe.alpha and recipe.beta:
            latent = head.gp.project(latent)
        latent = latent - latent.mean(dim=0)
        if latent.shape[1] == 1:
            radius = 0.7 + 0.3 * torch.rand(len(latent), generator=torch.Generator().manual_seed(0))
            latent = torch.cat([latent.cos(), latent.sin()], dim=1).cpu() * radius[:, None]
        axes, _ = principal_axes(latent)
        points = (latent @ axes[[0, 1 % len(axes)]].T).cpu().numpy()
        span = (float(values.min()), float(values.max()))
        colours = figures.colours(observed.target, np.concatenate([values, held_values]), span)
        dots = figures.scatter(points, colours)
        yield {
            "name": observed.target.name,
            "sides": {"training": dots[: len(seen)], "held out": dots[len(seen) :]},
            "legend": figures.legend(observed.target, span),
        }


def _part_error(fold: Fold, part: slice, observed: Observed) -> float | None:
    (seen, values), (unseen, held_values) = _sides(fold, observed, _PROBE_ROWS)
    if not len(seen) or not len(unseen):
        return None
    predicted = ridge_probe(seen[:, part], observed.wanted(values), unseen[:, part])
    return float(observed.errors(predicted, held_values).mean())


def _suspects(data: Dataset, answers: Answers) -> list[pages.Mistake]:
    samples = suspects(answers)[:_SUSPECTS]
    rows, pixels = answers.rows[samples], None
    if isinstance(data.spec, ImageSpec) and len(rows):
        pixels = list(data.some(shown_spec(data.spec), rows))
    return pages.mistakes(answers, samples, list(map(data.name_of, rows.tolist())), pixels)


def _filters(member: Member) -> list[str]:
    weights, spec = member.encoder.filters(), member.spec
    if weights is None or not isinstance(spec, ImageSpec):
        return []
    some, channels = weights[:: max(1, len(weights) // _FILTERS)][:_FILTERS].cpu(), spec.channels
    if some.shape[1] != len(spec.views) * channels:  # Not pixels: show where a unit looks.
        some, channels = some.sum(dim=1, keepdim=True), 1
    return [figures.filter_picture(unit, channels) for unit in some.numpy()]
