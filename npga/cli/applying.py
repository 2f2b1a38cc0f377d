"""npga evaluate, encode and classify: a stored model applied to DATA."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from npga.cli.options import STORE, Data, DataDir, Device, ModelArgument, Models, Precision, Split

if TYPE_CHECKING:
    from npga.runtime.bulk import Job

Out = Annotated[Path, Option(help="A .npy, .parquet or .csv file.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Run on a Ray cluster, or 'local'.")]


def evaluate(
    model: ModelArgument,
    data: Data,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    split: Split = "test",
    data_dir: DataDir = None,
    device: Device = "auto",
    precision: Precision = "auto",
    models: Models = STORE,
) -> None:
    """Measure a model's accuracy on labelled data."""
    from npga.cli.terminal import Terminal
    from npga.inputs.names import listing
    from npga.runtime import evaluation

    job = _bind(model, data, split, data_dir, device, precision, models)
    with Terminal() as terminal:
        result = evaluation.evaluate(job, terminal.count)
        if unknown := result["unknown_classes"]:
            terminal.say(f"Counted as wrong, since the model has no such class: {listing(unknown)}")
    if as_json:
        print(json.dumps(result))
        return
    print(f"accuracy {result['accuracy']:.2%} on {result['count']:,} rows ({result['precision']})")
    for name, error in result["factor_errors"].items():
        print(f"{name}: error {'unknown' if error is None else format(error, '.3g')}")


def encode(
    model: ModelArgument,
    data: Data,
    out: Out,
    part: Annotated[str | None, Option(help="Only this part of the code.")] = None,
    ray: Ray = None,
    split: Split = "test",
    data_dir: DataDir = None,
    device: Device = "auto",
    precision: Precision = "auto",
    models: Models = STORE,
) -> None:
    """Write the code of every sample to a file."""
    job = _bind(model, data, split, data_dir, device, precision, models)
    _write(job, job.model.code_output(part), out, ray)


def classify(
    model: ModelArgument,
    data: Data,
    out: Out,
    ray: Ray = None,
    split: Split = "test",
    data_dir: DataDir = None,
    device: Device = "auto",
    precision: Precision = "auto",
    models: Models = STORE,
) -> None:
    """Write the prediction for every sample to a file."""
    _write(_bind(model, data, split, data_dir, device, precision, models), None, out, ray)


def _bind(
    model: str,
    data: str,
    split: str,
    data_dir: Path | None,
    device: Device,
    precision: Precision,
    models: Path,
) -> Job:
    from npga.datasets import open_data
    from npga.machine import keep_freed_memory
    from npga.runtime.bulk import Job
    from npga.runtime.model import load

    keep_freed_memory(64)
    # One thread a run, because every core decodes and runs chunks of its own.
    loaded = load(model, models=models, device=device, precision=precision, threads=1)
    source = open_data(data, split, data_dir)
    for note in source.notes:
        print(f"In {data}, {note}", file=sys.stderr)
    return Job.bind(loaded, source)


def _write(job: Job, code: str | None, out: Path, ray: str | None) -> None:
    from npga.cli.terminal import Terminal
    from npga.runtime import cluster, writers

    writers.check_out(out, job.reader.source.files)
    tables = cluster.tables(job, code, ray) if ray else job.tables(code)
    with Terminal() as terminal:
        rows = writers.write(out, tables, terminal.count)
        terminal.say(
            f"Wrote {rows:,} rows to {out}, from {job.model.reference} ({job.model.fingerprint})."
        )
