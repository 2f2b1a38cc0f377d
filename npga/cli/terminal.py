"""Messages and progress bars, on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from npga.inputs.sources import Source
from npga.inputs.spec import Array
from npga.training.run.progress import Progress

_LOG_SECONDS = 10


class Terminal(Progress):
    """A bar for the current stage, with the time left. In a log, a count now and then."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=quiet
        )
        self._bar = Bar(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[count]}"),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=None, count="")
        self._stage, self._rows, self._logged = "", 0, time.monotonic()

    def __enter__(self) -> Terminal:
        self._bar.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._bar.live.stop()

    def begin(self, description: str, total: float | None = 1) -> None:
        """Without a total, the stage is a stream that `count` follows."""
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(description, total=total, count="")
        self._stage, self._rows, self._logged = description, 0, time.monotonic()

    def advance(self, amount: float) -> None:
        self._bar.advance(self._task, amount)

    def count(self, rows: int) -> None:
        self._rows += rows
        self._bar.update(self._task, count=f"{self._rows:,}")
        if self._bar.disable and time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            self.say(f"{self._stage}: {self._rows:,}")

    @contextmanager
    def following(self, source: Source) -> Iterator[Source]:
        """The same source. Within the block, each pass over it is counted."""
        is_followed = True

        def read() -> Iterator[tuple[pa.RecordBatch, Array | None]]:
            self._rows = 0
            for table, array in source.read():
                yield table, array
                if is_followed:
                    self.count(len(table if array is None else array))

        self.begin("reading the data", None)
        yield replace(source, read=read)
        is_followed = False

    def say(self, message: str) -> None:
        self._console.print(message)
