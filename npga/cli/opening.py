"""MODEL and DATA, as every command opens them."""

from pathlib import Path
from typing import TYPE_CHECKING

from npga.cli.options import Device, Precision

if TYPE_CHECKING:
    from npga.cli.terminal import Terminal
    from npga.inputs.sources import Source
    from npga.runtime.bulk import Job
    from npga.runtime.model import Model


def load_model(model: str, models: Path, device: Device, precision: Precision) -> Model:
    from npga.machine import keep_freed_memory
    from npga.runtime.model import load

    keep_freed_memory(64)
    # One thread a run, because every core decodes and runs chunks of its own.
    return load(model, models=models, device=device, precision=precision, threads=1)


def open_source(
    terminal: Terminal, data: str, split: str, data_dir: Path | None, images: Path | None
) -> Source:
    from npga.datasets import open_data

    terminal.begin("listing the files", None)
    source = open_data(data, split, data_dir, images, terminal.count)
    for note in source.notes:
        terminal.say(f"In {data}, {note}")
    return source


def say_skipped(terminal: Terminal, *jobs: Job) -> None:
    for fault in dict.fromkeys(fault for job in jobs for fault in job.broken.values()):
        terminal.say(f"Skipped {fault}")
