"""The bound on the work that a worker holds, in rows, in bytes and in seconds.

A request that is still arriving holds only the bytes that have come, so slow callers cannot take
the place of those who are ready.
"""

import math
from dataclasses import dataclass

from npga.errors import OverloadedError

LEAST_ROWS = 16
"""What any request counts as, so that the bound on rows also bounds their number."""
_SMALL_BYTES, _SMALL_SECONDS = 8 << 20, 0.5
_LARGE_SHARE = 0.75
"""Large requests may fill this much, which leaves room for small ones."""
_BUSY_SHARE = 0.125


@dataclass(slots=True)
class Admission:
    max_rows: int
    max_bytes: int
    max_seconds: float
    rows: int = 0
    bytes: int = 0
    seconds: float = 0
    """Of the work that is still to do."""
    rows_per_byte: float = 0
    """In the last long body that was parsed."""

    @property
    def short_of_memory(self) -> bool:
        return self.bytes > self.max_bytes / 2

    @property
    def retry_seconds(self) -> int:
        """By then half of the work is done: there is room, and the worker is not yet idle."""
        return max(1, math.ceil(self.seconds / 2))


@dataclass(slots=True)
class Ticket:
    """One request's share. It grows as the request shows its size, and ends with the block."""

    admission: Admission
    long_body: int = 0
    """The length that the caller gave, if that is much to parse."""
    rows: int = 0
    bytes: int = 0
    seconds: float = 0
    small: bool = True
    arrived: float = 0
    """When the last of the body came."""

    def __enter__(self) -> Ticket:
        if self.long_body:  # If it would be refused once read, refuse it unread.
            self.expect_rows(self.long_body)
            self._hold(0, 0)
        return self

    def __exit__(self, *_error: object) -> None:
        total = self.admission
        total.rows -= self.rows
        total.bytes -= self.bytes
        total.seconds = total.seconds - self.seconds if total.rows else 0  # Rounding adds up.

    def add_bytes(self, size: int) -> None:
        self._hold(self.rows, size)

    def expect_rows(self, length: int) -> None:
        """Under load, a long body is taken to be as dense as the last one until it is parsed.

        Otherwise an overloaded worker would spend its time parsing requests only to refuse them.
        """
        total = self.admission
        busy = total.rows > total.max_rows * _BUSY_SHARE
        self._hold(max(LEAST_ROWS, busy * int(length * total.rows_per_byte)), 0)

    def set_rows(self, rows: int, row_bytes: int, row_seconds: float) -> None:
        if self.long_body:
            self.admission.rows_per_byte = rows / self.long_body
        seconds = rows * row_seconds
        self.small = rows == 1 or (rows <= LEAST_ROWS and seconds <= _SMALL_SECONDS)
        self._hold(max(rows, LEAST_ROWS), rows * row_bytes, seconds)

    def work_off(self, seconds: float) -> None:
        self.seconds -= seconds
        self.admission.seconds -= seconds

    def _hold(self, rows: int, more_bytes: int, more_seconds: float = 0) -> None:
        total, more_rows = self.admission, rows - self.rows
        small = self.small and rows <= LEAST_ROWS and self.bytes + more_bytes <= _SMALL_BYTES
        share = 1 if small else _LARGE_SHARE
        too_many = more_rows > 0 and total.rows + more_rows > total.max_rows * share
        too_large = total.bytes + more_bytes > total.max_bytes * share
        too_long = more_seconds and total.seconds + more_seconds > total.max_seconds * share
        if (too_many or too_large or too_long) and not self.is_alone():
            raise OverloadedError("the service is at capacity; try again shortly")
        self.rows += more_rows
        self.bytes += more_bytes
        self.seconds += more_seconds
        total.rows += more_rows
        total.bytes += more_bytes
        total.seconds += more_seconds

    def is_alone(self) -> bool:
        """Such a request always fits, or it could never be answered."""
        total = self.admission
        return total.rows == self.rows and total.bytes - self.bytes <= total.max_bytes * _BUSY_SHARE
