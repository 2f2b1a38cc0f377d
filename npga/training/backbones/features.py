"""A backbone's features of a training set: computed once for all fits, and kept for later runs."""

import hashlib
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import batched

import numpy as np

import npga
from npga.inputs.spec import Array
from npga.machine import cache_folder, map_in_order
from npga.training.backbones.frozen import Backbone
from npga.training.run.context import Context

KEPT_BYTES = 2 << 30
"""Past this, the features that were computed longest ago make room."""
_GPU_BATCH = 128
_LARGEST = float(np.finfo(np.float16).max)


class Features:
    """On a CPU they come from the graph that will be served, in int8 if there is one."""

    def __init__(self, context: Context, backbone: Backbone) -> None:
        self._context, self._backbone = context, backbone
        self._on_cpu = context.device.type == "cpu"
        self.int8 = self._on_cpu and backbone.has_int8
        self._stamp = f"{npga.__version__} {backbone.stamp} {self.int8}".encode()
        self._done = np.zeros(len(context.data), bool)
        with tempfile.TemporaryFile(dir=cache_folder("samples")) as file:
            shape = (len(context.data), backbone.width)
            self._values = np.asarray(np.memmap(file, np.float16, "w+", shape=shape))

    def including(self, rows: Array) -> Array:
        """(N, D), of which at least these rows are filled in."""
        if len(missing := np.unique(rows[~self._done[rows]])):
            self._context.progress.begin(f"features from {self._backbone.trunk.weights.name}")
            with closing(_Kept()) as kept:
                self._fill(missing, kept)
            self._done[missing] = True
        return self._values

    def _fill(self, rows: Array, kept: _Kept) -> None:
        context, backbone = self._context, self._backbone
        compute = backbone.served(self.int8) if self._on_cpu else backbone.features

        def features(decoders: tuple[Callable[[], Array], ...]) -> Array:
            samples = np.concatenate([decode() for decode in decoders])
            key = hashlib.sha256(self._stamp + samples.tobytes()).digest()
            if (found := kept.get(key)) is None:
                found = compute(samples).clip(-_LARGEST, _LARGEST).astype(np.float16).tobytes()
                kept.put(key, found)
            return np.frombuffer(found, np.float16).reshape(len(samples), -1)

        size = 1 if self._on_cpu else _GPU_BATCH
        batches = batched(context.data.each(backbone.spec, rows), size, strict=False)
        for at, found in enumerate(map_in_order(features, batches)):
            self._values[rows[at * size : (at + 1) * size]] = found
            context.progress.advance(len(found) / len(rows))


class _Kept:
    """Found by a hash of the pixels, so files may move. It only saves time, so it may fail."""

    def __init__(self) -> None:
        path = cache_folder("features") / "features.sqlite"
        self._store = sqlite3.connect(
            path, autocommit=True, check_same_thread=False, cached_statements=0
        )
        self._run("PRAGMA journal_mode = WAL")
        self._run("PRAGMA synchronous = NORMAL")
        self._run("CREATE TABLE IF NOT EXISTS kept (key BLOB UNIQUE, size INTEGER, value BLOB)")

    def get(self, key: bytes) -> bytes | None:
        found = self._run("SELECT value FROM kept WHERE key = ?", key)
        return found[0][0] if found else None

    def put(self, key: bytes, value: bytes) -> None:
        self._run("INSERT OR IGNORE INTO kept VALUES (?, ?, ?)", key, len(value), value)

    def close(self) -> None:
        newer = "SELECT rowid AS id, sum(size) OVER (ORDER BY rowid DESC) AS total FROM kept"
        oldest = f"SELECT max(id) FROM ({newer}) WHERE total > ?"
        self._run(f"DELETE FROM kept WHERE rowid <= ({oldest})", KEPT_BYTES)
        self._store.close()

    def _run(self, statement: str, *values: bytes | int) -> list[tuple[bytes]]:
        with suppress(sqlite3.Error):
            return self._store.execute(statement, values).fetchall()
        return []
