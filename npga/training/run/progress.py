"""How a run tells of its progress. This one says nothing; the command line's draws a bar."""


class Progress:
    def begin(self, description: str, total: float = 1) -> None:
        """A stage starts. It is over when `advance` has added up to `total`."""

    def advance(self, amount: float) -> None:
        """Some of the stage is done."""

    def say(self, message: str) -> None:
        """Something was found or decided."""
