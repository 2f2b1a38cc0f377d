"""Checkpoints of a run's fits, kept in the cache so that a model store never holds one."""

import hashlib
import json
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from npga.errors import ModelError
from npga.inputs.spec import Array
from npga.store.files import write_atomically

FORMAT = "1"
INTERVAL = 5.0
"""Seconds of work that an interruption can cost."""
KEPT_DAYS = 30


@dataclass
class Checkpoints:
    """Each fit is saved under a hash of all that decides it, so a resumed run replays itself."""

    folder: Path
    resume: bool = False
    released: Path | None = None
    """Where release 0.1 kept the same run's."""
    taken_over: list[Path] = field(default_factory=list)
    """Those folders of the release's whose fits go on in this run."""
    saved_at: float = field(default_factory=time.monotonic)

    @property
    def due(self) -> bool:
        return time.monotonic() - self.saved_at > INTERVAL

    @property
    def exist(self) -> bool:
        return self.folder.exists() or bool(self.released and self.released.exists())

    def of(self, name: str) -> Checkpoints:
        """For a part of the run whose keys must not meet the rest's."""
        released = self.released and self.released / name
        return replace(self, folder=self.folder / name, released=released)

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"

    def save(self, key: str, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        plain = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
        data = safetensors.torch.save(plain, {"format": FORMAT, "notes": json.dumps(notes)})
        write_atomically(self.path(key), data)
        self.saved_at = time.monotonic()

    def load(self, key: str) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        path = self.path(key)
        if not (self.resume and path.exists()):
            return None
        try:
            with safetensors.safe_open(path, "pt") as file:
                header = file.metadata()
            if header["format"] != FORMAT:
                raise ModelError(f"{path} is from a newer npga; train without --resume")
            return safetensors.torch.load_file(path), json.loads(header["notes"])
        except safetensors.SafetensorError:
            raise ModelError(f"{path} is damaged; train without --resume") from None

    def remembered(self, key: str, value: float) -> float:
        """A value that came from the clock, as the interrupted run had it."""
        if saved := self.load(key):
            return float(saved[1]["value"])
        self.save(key, {}, {"value": value})
        return value

    def discard(self) -> None:
        for folder in (self.folder, *self.taken_over):
            shutil.rmtree(folder, ignore_errors=True)


def sweep(root: Path) -> None:
    """Remove the checkpoints of runs that nobody has come back to."""
    for folder in root.iterdir():
        with suppress(FileNotFoundError):  # Another run has just finished, or is sweeping too.
            touched = max(path.stat().st_mtime for path in (folder, *folder.rglob("*")))
            if time.time() - touched > KEPT_DAYS * 24 * 3600:
                shutil.rmtree(folder, ignore_errors=True)


def digest(*things: str | Array) -> str:
    hashed = hashlib.sha256()
    for thing in things:
        hashed.update(thing.encode() if isinstance(thing, str) else thing.ravel().data)
    return hashed.hexdigest()[:24]
