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
from npga.training.data.rows import at_most
from npga.training.ensemble import Ensemble, Member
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
_PAIRS = 20


def render_report(ensemble: Ensemble, manifest: Manifest) -> dict[str, bytes]:
    """The page that is served, and the owner's files, which may hold samples and their names."""
    template = pages.template("npga.training.report", "report.html.jinja")
    data, answers = ensemble.main.context.data, held_out_answers(ensemble)
    labels = list(map(pages.about, answers))
    shared = {
        "manifest": manifest,
        "members": [_member(member) for member in ensemble.members],
        "targets": [observed.target for observed in data.targets if observed.target.name],
        "most_pairs": _PAIRS,
    }
    labelled = {each.target.name: int(each.known.sum()) for each in data.labels}
    private = [
        said | {"suspects": _suspects(data, each), "labelled": labelled[each.target.name]}
        for said, each in zip(labels, answers, strict=True)
    ]
    return {
        SUMMARY: template.render(shared, labels=labels, filters=[]).encode(),
        REPORT: template.render(shared, labels=private, filters=_filters(ensemble.main)).encode(),
        PREDICTIONS: as_table(answers, data.name_of),
    }


def _member(member: Member) -> dict[str, Any]:
    fold = member.validation.folds[0]
    named = [each for each in member.predictions if each.observed.target.name]
    return {
        "record": member.record,
        "curves": list(_curves(member)),
        "latents": list(_latents(fold, member.context.data.targets)),
        "separation": {
            name: [_part_error(fold, part, each.observed) for each in named]
            for name, part in fold.network.parts.items()
        },
        "errors": [each.error if len(each.rows) else None for each in named],
    }


def _curves(member: Member) -> Iterator[figures.Curve]:
    data, losses = member.context.data, np.array(member.final.history.losses).reshape(-1, 3)
    for column, name in enumerate(("Reconstruction", "Guidance"), 1):
        if losses[:, column].any():
            yield figures.curve(f"{name} loss for a row", [losses[:, [0, column]]], ".3g")
    errors = [np.array(f.history.errors) for f in member.validation.folds if f.history.errors]
    if errors and data.has_label:
        style = ".1%" if data.label.target.classes else ".4g"
        yield figures.curve("Held-out error of a ridge probe", errors, style)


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
        if len(seen) < 2 or not observed.target.name:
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
