"""Messages and progress bars, on standard error."""

from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from npga.training.run.progress import Progress


class Terminal(Progress):
    """A bar for the current stage, with the time left. Without a terminal, just the messages."""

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
        self._rows = 0

    def __enter__(self) -> Terminal:
        self._bar.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._bar.live.stop()

    def begin(self, description: str, total: float = 1) -> None:
        self._bar.reset(self._task, description=description, total=total)

    def advance(self, amount: float) -> None:
        self._bar.advance(self._task, amount)

    def count(self, rows: int) -> None:
        """Progress through a stream, whose length is not known."""
        self._rows += rows
        self._bar.update(self._task, count=f"{self._rows:,} rows")

    def say(self, message: str) -> None:
        self._console.print(message)
