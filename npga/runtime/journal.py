"""What an unfinished bulk run has computed, so that the next one need not.

It is kept sample by sample, so files may be added, mended or removed in between.
"""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import IO

import numpy as np

from npga.inputs.cells import images
from npga.inputs.reading import Reader
from npga.inputs.sources import Chunk, Source
from npga.inputs.spec import Array
from npga.machine import cache_folder
from npga.runtime.model import Model

_KEY_BYTES = 16
_KEPT_SECONDS = 30 * 86_400


class Journal:
    """A file of records, each a sample's outputs and then its key."""

    def __init__(self, file: IO[bytes], shapes: Sequence[tuple[int, ...]]) -> None:
        self._names = [f"output{i}" for i in range(len(shapes))]
        fields = [(name, np.float32, s) for name, s in zip(self._names, shapes, strict=True)]
        record = np.dtype([*fields, ("key", f"V{_KEY_BYTES}")])
        count = file.tell() // record.itemsize
        file.truncate(count * record.itemsize)  # A kill may have cut the last one short.
        self._file = file
        self._earlier = np.memmap(file, record, "r", shape=count) if count else np.empty(0, record)
        self._places = {key: i for i, key in enumerate(self._earlier["key"].tolist())}

    def __len__(self) -> int:
        return len(self._places)

    def lacks(self, keys: Sequence[bytes]) -> Array:
        return np.array([key not in self._places for key in keys], bool)

    def complete(self, keys: Sequence[bytes], computed: Sequence[Array]) -> list[Array]:
        """The outputs of all these samples, given those of the ones that were lacking."""
        records, new = np.empty(len(keys), self._earlier.dtype), self.lacks(keys)
        records[~new] = self._earlier[[self._places[key] for key in compress(keys, ~new)]]
        if new.any():
            records["key"] = keys
            for name, values in zip(self._names, computed, strict=True):
                records[name][new] = values
            self._append(records[new].tobytes())
        return [records[name] for name in self._names]

    def _append(self, data: bytes) -> None:
        """A full cache ends the journal, but not the run."""
        with suppress(OSError, ValueError):
            if self._file.write(data) < len(data):
                self._file.close()


@contextmanager
def journal_of(model: Model, outputs: Sequence[str], out: Path) -> Iterator[Journal | None]:
    """It is removed when the block succeeds. Rows get none: they are as quick to compute again."""
    file = None
    if model.spec.kind == "images":
        run = (model.fingerprint, model.precision, model.provider, *outputs, str(out.absolute()))
        with suppress(OSError):  # As in a container with no home.
            _sweep(folder := cache_folder("unfinished"))
            file = (folder / _key(map(os.fsencode, run)).hex()).open("a+b", buffering=0)
    if file is None:
        yield None
        return
    with file:
        blank = model.run(np.zeros((1, *model.spec.shape), model.spec.dtype), outputs)
        yield Journal(file, [output.shape[1:] for output in blank])
    Path(file.name).unlink(missing_ok=True)


def sample_keys(reader: Reader, chunk: Chunk) -> list[bytes]:
    """They change whenever a sample does."""
    if chunk.array is not None:
        kind = f"{chunk.array.dtype}{chunk.array.shape[1:]}".encode()
        return [_key([kind, sample.tobytes()]) for sample in chunk.array]
    rows = zip(*(images(chunk, name) for name in reader.columns), strict=True)
    return [_key(_identity(reader.source, cell) for cell in row) for row in rows]


def _identity(source: Source, cell: str | bytes) -> bytes:
    if isinstance(cell, bytes):
        return cell
    try:
        found = os.stat(path := source.path_of(cell))  # noqa: PTH116
    except OSError, ValueError:
        return b""
    return os.fsencode(f"{path} {found.st_ino} {found.st_size} {found.st_ctime_ns}")


def _key(parts: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"\0".join(parts)).digest()[:_KEY_BYTES]


def _sweep(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                path.unlink()
