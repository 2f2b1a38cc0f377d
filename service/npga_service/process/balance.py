"""Spreads the workers over the cores, and kept-alive connections over the workers.

Workers accept from one socket, and a burst of connections often lands on a single one and stays
there. So each posts how many of its connections are active, and one that has too many closes
some after their next answer. Those callers reconnect, most likely to a less busy worker.
"""

import math
import os
import statistics
import time

from npga_service.board import Board

type Load = tuple[float, int]
"""When it was posted, and the number of active connections."""

_STALE_SECONDS = 2


def keep_to_core(slot: int, workers: int) -> None:
    """Where there is just one core for each worker, keep this one's future threads on its own.

    A hand-off between threads then wakes no other core.
    """
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if slot < len(cores) == workers:
        os.sched_setaffinity(0, {cores[slot]})


class Balancer:
    def __init__(self, board: Board[Load]) -> None:
        board.claim()
        self._board = board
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
        """Post the count since the last call, and find how far it is above the mean."""
        own, self._active, now = len(self._active), set(), time.monotonic()
        self._board.post((now, own))
        posts = self._board.posts() if own > 1 else []
        counts = [count for posted, count in posts if posted > now - _STALE_SECONDS]
        self._surplus = own - math.ceil(statistics.fmean(counts or [own]))
