"""The same bulk job on Ray Data. Every node must see the model and the images at one path."""

import logging
import os
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

from npga.errors import InputError, NpgaError, UnavailableError
from npga.machine import require_extra
from npga.runtime.bulk import Done, Job, Task

_WINDOW = 512
"""Chunks handed to the cluster at a time, which bounds this process's memory."""


def on_cluster(address: str, job: Job, tasks: Iterable[Task]) -> Iterator[Done]:
    """What `job.run` gives for each task, in order."""
    require_extra("ray")
    if (os.environ.get("RAY_ADDRESS", "") if address == "auto" else address).startswith("ray://"):
        raise InputError(
            "Ray Data cannot run over a ray:// address; run this command with --ray auto "
            "on a node of the cluster, or send it there with 'ray job submit'"
        )
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local":  # Despite its name, this is what keeps Ray on loopback on Linux too.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, include_dashboard=False, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise UnavailableError(f"cannot reach Ray at {address!r}: {error}") from None
    settings = ray.data.DataContext.get_current()
    settings.execution_options.preserve_order = True
    settings.enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)

    # Workers get their rows from here, so their copy of the source leaves its reader behind.
    source = replace(job.reader.source, read=_nothing, base=job.reader.source.base.resolve())
    packed = pickle.dumps(replace(job, reader=replace(job.reader, source=source)))
    sent = ({"task": pickle.dumps(replace(t, chunk=t.chunk.detached()))} for t in tasks)
    try:
        while window := list(islice(sent, _WINDOW)):
            data = ray.data.from_items(window, override_num_blocks=len(window))
            for row in data.map(_work, fn_args=(packed,)).iter_rows():
                result = pickle.loads(row["result"])
                if isinstance(result, NpgaError):
                    raise result
                yield result
    finally:
        ray.shutdown()


def _work(row: dict[str, Any], packed: bytes) -> dict[str, bytes]:
    result: Done | NpgaError
    try:
        result = _unpack(packed).run(pickle.loads(row["task"]))
    except NpgaError as error:  # Returned, so that the user sees it without Ray's traceback.
        result = error
    return {"result": pickle.dumps(result)}


@lru_cache(1)
def _unpack(packed: bytes) -> Job:
    job: Job = pickle.loads(packed)
    return job


def _nothing() -> Iterator[Any]:
    return iter(())
