"""The one bound on the work that a worker holds, in rows and in bytes."""

from dataclasses import dataclass

from npga.errors import OverloadedError

LEAST_ROWS = 16
"""What any request counts as, so that the bound on rows also bounds their number."""
_SMALL_BYTES = 8 << 20
_LARGE_SHARE = 0.75
"""Large requests may fill this much, which leaves room for small ones."""
_BUSY_SHARE = 0.125


@dataclass(slots=True)
class Admission:
    max_rows: int
    max_bytes: int
    rows: int = 0
    bytes: int = 0
    latest_rows: int = LEAST_ROWS
    """The rows in the last long body that was parsed."""


@dataclass(slots=True)
class Ticket:
    """One request's share. It grows as the request shows its size, and ends with the block."""

    admission: Admission
    long_body: bool = False
    rows: int = 0
    bytes: int = 0

    def __enter__(self) -> Ticket:
        """Under load, a long body is taken to be like the last one until it has been parsed.

        Otherwise an overloaded worker would spend its time parsing requests only to refuse them.
        """
        total = self.admission
        busy = total.rows > total.max_rows * _BUSY_SHARE
        self._hold(total.latest_rows if busy and self.long_body else LEAST_ROWS, 0)
        return self

    def __exit__(self, *_error: object) -> None:
        self.admission.rows -= self.rows
        self.admission.bytes -= self.bytes

    def add_bytes(self, size: int) -> None:
        self._hold(self.rows, size)

    def set_rows(self, rows: int, row_bytes: int) -> None:
        if self.long_body:
            self.admission.latest_rows = max(rows, LEAST_ROWS)
        self._hold(max(rows, LEAST_ROWS), rows * row_bytes)

    def _hold(self, rows: int, more_bytes: int) -> None:
        """A request that is alone always fits."""
        total, more_rows = self.admission, rows - self.rows
        share = (
            1 if rows == LEAST_ROWS and self.bytes + more_bytes <= _SMALL_BYTES else _LARGE_SHARE
        )
        too_many = more_rows > 0 and total.rows + more_rows > total.max_rows * share
        too_large = total.bytes + more_bytes > total.max_bytes * share
        if (too_many or too_large) and total.rows > self.rows:
            raise OverloadedError("the service is at capacity; try again shortly")
        self.rows += more_rows
        self.bytes += more_bytes
        total.rows += more_rows
        total.bytes += more_bytes
