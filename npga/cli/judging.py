"""npga evaluate and npga compare."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from npga.cli import tables
from npga.cli.opening import load_model, open_source, say_skipped
from npga.cli.options import (
    STORE,
    Data,
    DataDir,
    Device,
    Images,
    ModelArgument,
    Models,
    Novelty,
    Precision,
    SkipBroken,
    Split,
)
from npga.errors import InputError

if TYPE_CHECKING:
    from npga.runtime.model import Model

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Factors = Annotated[
    list[str] | None,
    Option(metavar="COL", help="Divide the samples by this column, as by the model's factors."),
]


def evaluate(
    model: ModelArgument,
    data: Data,
    as_json: Json = False,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a page, with the mistakes.")
    ] = None,
    factor: Factors = None,
    novelty: Novelty = None,
    images: Images = None,
    skip_broken: SkipBroken = False,
    split: Split = "test",
    data_dir: DataDir = None,
    device: Device = "auto",
    precision: Precision = "auto",
    models: Models = STORE,
) -> None:
    """Measure a model on labelled data, or how much of DATA it knows."""
    from npga.cli.terminal import Terminal
    from npga.evaluation.answering import answer
    from npga.evaluation.figures import by_label, figures
    from npga.evaluation.pages import evaluation_page
    from npga.inputs.names import listing
    from npga.runtime.bulk import Job
    from npga.store.files import replacing

    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report: {report} must end in .html")
    loaded = load_model(model, models, device, precision)
    with Terminal() as terminal, replacing(report) if report else nullcontext() as page:
        source = open_source(terminal, data, split, data_dir, images)
        job = Job.bind(loaded, source, skip_broken, novelty)
        terminal.begin(f"running {loaded.reference}", None)
        answers = answer(job, factor or (), terminal.count)
        say_skipped(terminal, job)
        own = {label.name: len(label.classes) for label in loaded.manifest.labels}
        found = []
        for each in answers:
            classes = each.target.classes
            if lacking := sorted(classes[own.get(each.target.name, len(classes)) :]):
                terminal.say(
                    f"Counted as wrong, since the model has no such class: {listing(lacking)}"
                )
            found.append(figures(each) | {"unknown_classes": lacking[:100]})
        if page:
            page.write(evaluation_page(job, answers))
    result = by_label(answers, found) | _identity(loaded)
    print(json.dumps(result) if as_json else tables.evaluation(result))


def compare(
    first: ModelArgument,
    second: ModelArgument,
    data: Data,
    as_json: Json = False,
    factor: Factors = None,
    group: Annotated[
        str | None,
        Option(metavar="COL|folder", help="Samples that err together.  [default: as in training]"),
    ] = None,
    novelty: Novelty = None,
    images: Images = None,
    skip_broken: SkipBroken = False,
    split: Split = "test",
    data_dir: DataDir = None,
    device: Device = "auto",
    precision: Precision = "auto",
    models: Models = STORE,
) -> None:
    """Show what changes from one model to another, on the same labelled data."""
    from npga.cli.terminal import Terminal
    from npga.evaluation.answering import answer
    from npga.evaluation.comparison import Change, compare, group_column, sample_ms
    from npga.runtime.bulk import Job

    pair = [load_model(model, models, device, precision) for model in (first, second)]
    with Terminal() as terminal:
        source = open_source(terminal, data, split, data_dir, images)
        jobs, answers = [Job.bind(model, source, skip_broken, novelty) for model in pair], []
        group = group_column(jobs, group)
        for job in jobs:
            terminal.begin(f"running {job.model.reference}", None)
            answers.append(answer(job, factor or (), terminal.count))
        say_skipped(terminal, *jobs)
        result = compare(jobs, answers, group)
        result["models"] = [_identity(job.model) | {"ms": sample_ms(job)} for job in jobs]
    text = json.dumps(result, default=Change.model_dump) if as_json else None
    print(text or tables.comparison(result, [model.reference for model in pair]))


def _identity(model: Model) -> dict[str, Any]:
    return {
        "model": model.name,
        "version": model.version,
        "fingerprint": model.fingerprint,
        "precision": model.precision,
    }
