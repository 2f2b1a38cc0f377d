"""A model's answers as one self-contained page. The training report adds to the same template."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np

from npga.evaluation.answers import Answers
from npga.evaluation.figures import figures
from npga.evaluation.pictures import data_uri
from npga.evaluation.samples import names_of, pixels_of
from npga.inputs.names import in_order
from npga.inputs.spec import Array
from npga.runtime.bulk import Job

_MATRIX_CLASSES = 20
_POINTS = 1000
_MISTAKES = 120


@dataclass(frozen=True)
class Mistake:
    name: str
    picture: str | None
    caption: str


def template(package: str, name: str) -> jinja2.Template:
    loaders = [jinja2.PackageLoader(each, ".") for each in (package, "npga.evaluation")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)


def evaluation_page(job: Job, answers: Sequence[Answers]) -> bytes:
    def with_mistakes(each: Answers) -> dict[str, Any]:
        worst = each.worst_first()
        rows = each.rows[shown := worst[: _MISTAKES // len(answers)]]
        pixels = pixels_of(job, rows) if job.model.spec.kind == "images" else None
        gallery = mistakes(each, shown, names_of(job, rows), pixels)
        return about(each) | {"mistakes": gallery, "wrong": len(worst)}

    page = template("npga.evaluation", "evaluation.html.jinja").render(
        labels=list(map(with_mistakes, answers)), job=job, data=job.reader.source.name
    )
    return page.encode()


def about(answers: Answers) -> dict[str, Any]:
    """What a page says of one label without showing any sample."""
    is_small = answers.classes and len(answers.target.classes) <= _MATRIX_CLASSES
    return {
        "target": answers.target,
        "figure": answers.figure,
        "figures": figures(answers),
        "matrix": _matrix(answers) if is_small else None,
        "taken_for": _taken_for(answers),
        "scatter": None if answers.target.classes else _scatter(answers),
    }


def mistakes(
    answers: Answers, samples: Array, names: Sequence[str], pixels: Sequence[Array] | None
) -> list[Mistake]:
    return [
        Mistake(
            names[i], None if pixels is None else data_uri(pixels[i]), _caption(answers, sample)
        )
        for i, sample in enumerate(samples)
    ]


def _caption(answers: Answers, sample: int) -> str:
    truth, predicted = answers.truth[sample], answers.predicted[sample]
    if answers.confidence is None:
        return f"{truth:.6g}, taken for {predicted:.4g}"
    if answers.figure == "unknown":
        return f"novelty {answers.confidence[sample]:.3f}"
    said = f"{answers.spelled(predicted)} ({answers.confidence[sample]:.0%})"
    return f"{answers.spelled(truth)}, taken for {said}"


def _matrix(answers: Answers) -> dict[str, list[tuple[int, float]]]:
    """For each class, how often it was taken for each, and what share of it that is."""
    classes = answers.target.classes
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (answers.truth.astype(int), answers.predicted), 1)
    order = [classes.index(name) for name in in_order(classes)]
    totals = counts.sum(axis=1).clip(min=1)
    return {classes[i]: [(counts[i, j], counts[i, j] / totals[i]) for j in order] for i in order}


def _taken_for(answers: Answers) -> dict[str, list[tuple[str, int]]]:
    """Every mistake is counted here, however many classes there are."""
    wrong = {name: m[answers.errors[m] > 0] for name, m in answers.classes.items()}
    return {
        name: Counter(map(answers.spelled, answers.predicted[members])).most_common()
        for name, members in wrong.items()
    }


def _scatter(answers: Answers) -> dict[str, Any]:
    """Predictions against the truth, in a 100 x 100 box."""
    points = np.stack([answers.truth, answers.predicted], axis=1)[:: -(-len(answers) // _POINTS)]
    if period := answers.target.period:  # Each is drawn on the turn that is nearest the truth.
        points %= period
        points[:, 1] -= period * np.round((points[:, 1] - points[:, 0]) / period)
    low, high = points.min(), points.max()
    placed = 2 + 96 * (points - low) / (high - low or 1)
    return {"points": placed.round(1).tolist(), "low": low, "high": high}
