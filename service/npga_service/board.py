"""Where each worker posts a value for the others to read.

It is a file with no name, so no cleaner of temporary files can take it away, and a killed
service leaves nothing behind.
"""

import os
import pickle
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import reduction
from typing import Any

from npga.machine import UNIX

_SLOT_BYTES = 1 << 24
"""Only what is written takes up room."""
_HEAD = struct.Struct("II")
"""A post's length and checksum. With a lock instead, a stopped worker could hold up the rest."""
_READ_ATTEMPTS = 100


@contextmanager
def new_board() -> Iterator[Board[Any]]:
    with tempfile.TemporaryFile() as file:
        yield _SharedBoard(file.fileno()) if UNIX else Board()


class Board[T]:
    """This one is for a lone worker, where none can be shared."""

    slot = 0
    _own: T | None = None

    def claim(self) -> T | None:
        """Hold the first free slot until this process ends. Returns its last holder's post."""
        return None

    def post(self, value: T) -> None:
        self._own = value

    def posts(self) -> list[T]:
        return [] if self._own is None else [self._own]


class _SharedBoard[T](Board[T]):
    def __init__(self, descriptor: int) -> None:
        self._file = descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (reduction.DupFd(self._file),)

    def claim(self) -> T | None:
        import fcntl

        while True:
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self.slot * _SLOT_BYTES)
            except BlockingIOError, PermissionError:
                self.slot += 1
            else:
                return self._read(self.slot * _SLOT_BYTES)

    def post(self, value: T) -> None:
        data = pickle.dumps(value)
        with suppress(OSError):  # A full disk must not stop the service.
            head = _HEAD.pack(len(data), zlib.crc32(data))
            os.pwrite(self._file, head + data, self.slot * _SLOT_BYTES)

    def posts(self) -> list[T]:
        starts = range(0, os.fstat(self._file).st_size, _SLOT_BYTES)
        return [post for post in map(self._read, starts) if post is not None]

    def _read(self, start: int) -> T | None:
        for _ in range(_READ_ATTEMPTS):
            head = os.pread(self._file, _HEAD.size, start).ljust(_HEAD.size, b"\0")
            length, checksum = _HEAD.unpack(head)
            if zlib.crc32(data := os.pread(self._file, length, start + _HEAD.size)) == checksum:
                return pickle.loads(data) if data else None
        return None


def _inherit(descriptor: Any) -> Board[Any]:
    return _SharedBoard(descriptor.detach())
