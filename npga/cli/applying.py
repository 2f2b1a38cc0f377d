"""npga encode and npga classify: a stored model applied to DATA."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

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

if TYPE_CHECKING:
    from npga.cli.terminal import Terminal
    from npga.runtime.bulk import Job

Out = Annotated[Path, Option(help="A .npy, .parquet or .csv file.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Run on a Ray cluster, or 'local'.")]


def encode(
    model: ModelArgument,
    data: Data,
    out: Out,
    part: Annotated[str | None, Option(help="Only this part of the code.")] = None,
    ray: Ray = None,
    images: Images = None,
    skip_broken: SkipBroken = False,
    split: Split = "test",
    data_dir: DataDir = None,
    device: Device = "auto",
    precision: Precision = "auto",
    models: Models = STORE,
) -> None:
    """Write the code of every sample to a file."""
    from npga.cli.terminal import Terminal
    from npga.runtime.bulk import Job

    loaded = load_model(model, models, device, precision)
    code = loaded.code_output(part)
    with Terminal() as terminal:
        source = open_source(terminal, data, split, data_dir, images)
        _write(terminal, Job.bind(loaded, source, skip_broken), code, out, ray)


def classify(
    model: ModelArgument,
    data: Data,
    out: Out,
    novelty: Novelty = None,
    ray: Ray = None,
    images: Images = None,
    skip_broken: SkipBroken = False,
    split: Split = "test",
    data_dir: DataDir = None,
    device: Device = "auto",
    precision: Precision = "auto",
    models: Models = STORE,
) -> None:
    """Write the prediction for every sample to a file."""
    from npga.cli.terminal import Terminal
    from npga.runtime.bulk import Job

    loaded = load_model(model, models, device, precision)
    with Terminal() as terminal:
        source = open_source(terminal, data, split, data_dir, images)
        _write(terminal, Job.bind(loaded, source, skip_broken, novelty), None, out, ray)


def _write(terminal: Terminal, job: Job, code: str | None, out: Path, ray: str | None) -> None:
    """The graph's value `code` for each row or, without one, the predictions."""
    from npga.runtime import writers
    from npga.runtime.bulk import on_all_cores
    from npga.runtime.cluster import on_cluster
    from npga.runtime.journal import journal_of

    model = job.model
    writers.check_out(out, job.reader.source.files)
    outputs = (code,) if code else model.readouts
    with journal_of(model, outputs, out) as journal:
        if journal:
            terminal.say(f"Resuming: an earlier run has done {len(journal):,} samples.")
        results = job.results(outputs, partial(on_cluster, ray) if ray else on_all_cores, journal)
        terminal.begin(f"writing {out.name}", None)
        rows = writers.write(out, (job.table(r, bool(code)) for r in results), terminal.count)
    say_skipped(terminal, job)
    terminal.say(f"Wrote {rows:,} rows to {out}, from {model.reference} ({model.fingerprint}).")
