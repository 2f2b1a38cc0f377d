"""Single samples of a source, as their owner knows them: by name and by sight."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from npga.evaluation.pictures import shown_spec
from npga.inputs.cells import text
from npga.inputs.sources import Chunk
from npga.inputs.spec import Array, ImageSpec
from npga.runtime.bulk import Job


def names_of(job: Job, rows: Array) -> list[str]:
    """Each row's file or identifier, or else its number."""
    names = {}
    for chunk, places in _holding(job, rows):
        cells = text(chunk, job.keys[0]) if job.keys else [""] * len(chunk)
        for i in places:
            names[chunk.start + i] = cells[i] or f"row {chunk.start + i + 1}"
    return [names[row] for row in rows.tolist()]


def pixels_of(job: Job, rows: Array) -> list[Array]:
    """At the size of the model's training images, as far as a page needs."""
    assert isinstance(job.model.spec, ImageSpec)
    reader = replace(job.reader, spec=shown_spec(job.model.spec))
    pixels: dict[int, Array] = {}
    for chunk, places in _holding(job, rows):
        wanted = np.isin(np.arange(len(chunk)), places)
        samples, _ = (reader if reader.reads_files else job.reader).read_intact(chunk, wanted)
        pixels |= {chunk.start + i: each for i, each in zip(places, samples, strict=True)}
    return [pixels[row] for row in rows.tolist()]


def _holding(job: Job, rows: Array) -> Iterator[tuple[Chunk, list[int]]]:
    ascending = np.unique(rows)
    for chunk in job.reader.chunks():
        low, high = np.searchsorted(ascending, [chunk.start, chunk.start + len(chunk)])
        if low < high:
            yield chunk, (ascending[low:high] - chunk.start).tolist()
        if high == len(ascending):
            return
