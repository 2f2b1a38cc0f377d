"""A backbone's files, from a folder or from the hub at a known revision."""

import math
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from npga.errors import NotFoundError

REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
}
"""The portfolio's backbones, as they were when it was judged."""
_FILES = ["*.json", "*.safetensors"]
"""Neither code nor pickles are fetched."""


@dataclass(frozen=True)
class Weights:
    name: str
    """A folder goes by its last part alone, since this is written into the model."""
    folder: Path
    revision: str | None

    @property
    def stamp(self) -> str:
        """It changes if the files do."""
        stats = {path: path.stat() for pattern in _FILES for path in self.folder.glob(pattern)}
        return repr(sorted((str(p), s.st_size, s.st_mtime_ns) for p, s in stats.items()))


class _Bar(tqdm):  # type: ignore[misc]
    """The hub would draw one even with nothing to download."""

    def display(self, *args: Any, **kwargs: Any) -> bool:
        self.leave = time.time() - getattr(self, "start_t", math.inf) > 1
        return bool(self.leave and super().display(*args, **kwargs))

    def close(self) -> None:
        self.display()
        super().close()


def fetch(backbone: str) -> Weights:
    """A folder, or the hub's NAME or NAME@REVISION, of which the hub's library keeps a copy."""
    if (folder := Path(backbone).expanduser()).is_dir():
        return Weights(folder.resolve().name, folder.resolve(), None)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    name, _, asked = backbone.partition("@")
    revision = asked or REVISIONS.get(name)
    try:
        found = snapshot_download(name, revision=revision, allow_patterns=_FILES, tqdm_class=_Bar)
    except Exception as error:  # noqa: BLE001 - The hub lets its HTTP library's errors through.
        raise unloadable(backbone, error) from None
    return Weights(name, Path(found), Path(found).name)


def unloadable(backbone: str, error: Exception) -> NotFoundError:
    cause = str(error).strip().partition("\n")[0]
    return NotFoundError(f"the backbone {backbone!r} cannot be loaded: {cause}")
