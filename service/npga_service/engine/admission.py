"""The bound on the work that a worker holds, in rows and in bytes.

A request that is still arriving holds only the bytes that have come, so slow callers cannot take
the place of those who are ready.
"""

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

    @property
    def short_of_memory(self) -> bool:
        return self.bytes > self.max_bytes / 2


@dataclass(slots=True)
class Ticket:
    """One request's share. It grows as the request shows its size, and ends with the block."""

    admission: Admission
    long_body: bool = False
    rows: int = 0
    bytes: int = 0

    def __enter__(self) -> Ticket:
        if self.long_body:  # If it would be refused once read, refuse it unread.
            self.expect_rows()
            self._hold(0, 0)
        return self

    def __exit__(self, *_error: object) -> None:
        self.admission.rows -= self.rows
        self.admission.bytes -= self.bytes

    def add_bytes(self, size: int) -> None:
        self._hold(self.rows, size)

    def expect_rows(self) -> None:
        """Under load, a long body is taken to be like the last one until it has been parsed.

        Otherwise an overloaded worker would spend its time parsing requests only to refuse them.
        """
        total = self.admission
        busy = total.rows > total.max_rows * _BUSY_SHARE
        self._hold(total.latest_rows if busy else LEAST_ROWS, 0)

    def set_rows(self, rows: int, row_bytes: int) -> None:
        if self.long_body:
            self.admission.latest_rows = max(rows, LEAST_ROWS)
        self._hold(max(rows, LEAST_ROWS), rows * row_bytes)

    def _hold(self, rows: int, more_bytes: int) -> None:
        total, more_rows = self.admission, rows - self.rows
        small = rows <= LEAST_ROWS and self.bytes + more_bytes <= _SMALL_BYTES
        share = 1 if small else _LARGE_SHARE
        too_many = more_rows > 0 and total.rows + more_rows > total.max_rows * share
        too_large = total.bytes + more_bytes > total.max_bytes * share
        if (too_many or too_large) and not self._is_alone():
            raise OverloadedError("the service is at capacity; try again shortly")
        self.rows += more_rows
        self.bytes += more_bytes
        total.rows += more_rows
        total.bytes += more_bytes

    def _is_alone(self) -> bool:
        """Such a request always fits, or it could never be answered."""
        total = self.admission
        return total.rows == self.rows and total.bytes - self.bytes <= total.max_bytes * _BUSY_SHARE
