"""What this process may use: cores, a cache folder and optional packages."""

import ctypes
import math
import os
import platform
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path

from platformdirs import user_cache_path

from npga.errors import SetupError

UNIX = find_spec("resource") is not None
"""Whether there are limits on open files, hang-up signals and descriptors to hand to workers."""

_EXTRAS = {
    "train": ("torch", "sklearn", "safetensors", "onnxscript", "transformers", "timm"),
    "ray": ("ray",),
    "grpc": ("grpc", "grpc_health"),
    "tracing": ("opentelemetry.sdk", "opentelemetry.exporter"),
}


def cpu_count(root: Path = Path("/")) -> int:
    """The cores that we may run on, or the least CPU quota over this process if that is less."""
    return min([os.process_cpu_count() or 1, *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    """In cores, for this process's cgroup and each one above it, in both versions of cgroups."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers:
            mount, files = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            try:
                words = " ".join((mount / group / file).read_text() for file in files).split()
                quota, period = map(int, words)
            except OSError, ValueError:  # A container hides the level, or its quota is "max".
                continue
            if quota > 0:
                yield math.ceil(quota / period)


def map_in_order[T, R](
    function: Callable[[T], R], items: Iterable[T], threads: int | None = None
) -> Iterator[R]:
    """Map on all cores, or on this many, reading only a few items ahead."""
    items = iter(items)
    if len(first := list(islice(items, 2))) < 2 or threads == 1:  # Not worth starting a thread for.
        yield from map(function, chain(first, items))
        return
    threads = threads or cpu_count()
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, chain(first, items), buffersize=threads + 1)


def keep_freed_memory(megabytes: int) -> None:
    """Let glibc reuse large blocks, in place of returning them and faulting them in again.

    Page faults otherwise take a quarter of a training step. It affects the whole process, so
    the commands call it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, megabytes << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def allow_open_files(wanted: int) -> int:
    """Raise the soft limit, often 1,024, as far as may be. Returns how many of them are allowed."""
    if not UNIX:
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if not 0 <= soft < wanted:
        return wanted
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    except ValueError, OSError:
        return soft
    return allowed


def cache_folder(purpose: str) -> Path:
    """A folder for downloads, checkpoints or decoded images, outside any model store."""
    folder = Path(os.environ.get("NPGA_CACHE_DIR") or user_cache_path("npga")) / purpose
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def require_extra(extra: str) -> None:
    """Say which extra to install, before an import fails with a traceback."""
    if missing := [name for name in _EXTRAS[extra] if find_spec(name) is None]:
        raise SetupError(
            f"this needs npga's [{extra}] extra ({missing[0]} is not installed): "
            f'run pip install ".[{extra}]" in a clone of npga'
        )
