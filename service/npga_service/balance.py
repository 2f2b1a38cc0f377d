"""Spreads the workers over the cores, and kept-alive connections over the workers.

Workers accept from one socket, and a burst of connections often lands on a single one and stays
there. So each posts how many of its connections are active, and one that has too many closes
some after their next answer. Those callers reconnect, most likely to a less busy worker.
"""

import fcntl
import math
import os
import statistics
import time
from contextlib import suppress
from pathlib import Path

_STALE_SECONDS = 2


def claim_core(board: Path, workers: int) -> None:
    """Where there is just one core for each worker, keep this one's future threads on its own.

    A hand-off between threads then wakes no other core. The lock ends with the process.
    """
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    for core in cores if len(cores) == workers else ():
        lock = os.open(board / f"core-{core}", os.O_CREAT | os.O_RDWR)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(lock)
        else:
            os.sched_setaffinity(0, {core})
            return


class Balancer:
    def __init__(self, board: Path) -> None:
        self._board, self._own = board, board / f"connections-{os.getpid()}"
        self._own.touch()
        self._active: set[object] = set()
        self._surplus = 0

    def should_close(self, connection: object) -> bool:
        """Note a request on this connection, and say whether it is to be the last."""
        if self._surplus > 0:
            self._surplus -= 1
            self._active.discard(connection)
            return True
        self._active.add(connection)
        return False

    def compare(self) -> None:
        """Post the count since the last call, as a file's size, which changes atomically."""
        own, self._active = len(self._active), set()
        self._surplus = 0
        with suppress(OSError):  # A cleaner of temporary files must not stop the service.
            os.truncate(self._own, own)
            os.utime(self._own)
            if own > 1:
                posts = (path.stat() for path in self._board.glob("connections-*"))
                counts = [p.st_size for p in posts if p.st_mtime > time.time() - _STALE_SECONDS]
                self._surplus = own - math.ceil(statistics.fmean(counts or [own]))
