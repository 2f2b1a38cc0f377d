"""The one bound on the work that a worker holds, in rows and in bytes."""

from dataclasses import dataclass

from npga.errors import OverloadedError

LEAST_ROWS = 16
"""What any request counts as, so that the bound on rows also bounds their number."""
_SMALL_BYTES = 8 << 20
_LARGE_SHARE = 0.75
"""Large requests may fill this much, which leaves room for small ones."""


@dataclass(slots=True)
class Admission:
    max_rows: int
    max_bytes: int
    rows: int = 0
    bytes: int = 0


@dataclass(slots=True)
class Ticket:
    """One request's share. It grows as the request shows its size, and ends with the block."""

    admission: Admission
    rows: int = 0
    bytes: int = 0

    def __enter__(self) -> "Ticket":
        self.grow(rows=LEAST_ROWS)
        return self

    def __exit__(self, *_error: object) -> None:
        self.admission.rows -= self.rows
        self.admission.bytes -= self.bytes

    def grow(self, rows: int = 0, size: int = 0) -> None:
        """Hold `rows` in all, and `size` more bytes. A request that is alone always fits."""
        total, extra = self.admission, max(0, rows - self.rows)
        share = (
            1
            if self.rows + extra <= LEAST_ROWS and self.bytes + size <= _SMALL_BYTES
            else _LARGE_SHARE
        )
        too_many = extra and total.rows + extra > total.max_rows * share
        too_large = total.bytes + size > total.max_bytes * share
        if (too_many or too_large) and total.rows > self.rows:
            raise OverloadedError("the service is at capacity; try again shortly")
        self.rows += extra
        self.bytes += size
        total.rows += extra
        total.bytes += size
