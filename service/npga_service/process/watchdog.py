"""Ends a worker that hangs, so that the supervisor starts another. No thread can be stopped."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable

from npga_service.logs import event

_STEP_SECONDS = 0.25


def watch(work_in_hand: Callable[[], Iterable[object]], seconds: float) -> None:
    """End this process once the same piece of work has been in hand for that long."""

    def look() -> None:
        # Looks are counted, not the clock's time: a process that was suspended has not hung.
        ages: dict[object, float] = {}
        while max(ages.values(), default=0) <= seconds:
            time.sleep(_STEP_SECONDS)
            ages = {token: ages.get(token, 0) + _STEP_SECONDS for token in work_in_hand()}
        event("worker hung", logging.ERROR, seconds=seconds)
        os._exit(1)

    threading.Thread(target=look, name="watchdog", daemon=True).start()
