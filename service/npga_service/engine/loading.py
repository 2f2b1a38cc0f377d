"""A version's folder to a warm model, or to the reason why not."""

from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from npga.errors import NpgaError, UnavailableError
from npga.runtime.model import Model
from npga.store.manifest import damaged, title
from npga_service.settings import Settings

type Stamp = frozenset[tuple[str, int, int, int]]

_RETRY_SECONDS = 1
"""After a failure to read, which may pass though the folder stays as it is."""
_RETRY_SECONDS_AFTER_DAMAGE = 60
"""onnxruntime reports a shortage of memory or threads as it does a bad graph."""


@dataclass(frozen=True)
class Loaded:
    model: Model
    stamp: Stamp

    def is_on_disk(self) -> bool:
        return _stamp(self.model.folder) == self.stamp


class Loader:
    """Remembers a refusal for a while, or until the folder changes: loading is dear."""

    def __init__(self, settings: Settings, provider: str) -> None:
        self._options = provider, settings.precision, settings.thread_count
        self._refused: dict[Path, tuple[Stamp, float, NpgaError]] = {}

    def load(self, folder: Path) -> Loaded:
        stamp, refused = _stamp(folder), self._refused.get(folder)
        if refused and refused[0] == stamp and monotonic() < refused[1]:
            raise refused[2].with_traceback(None)
        try:
            model = Model(folder, *self._options)
            model.warm()
        except Exception as error:  # noqa: BLE001 - It is raised below, without its frames.
            reason, seconds = _diagnose(folder, error)
        else:
            self._refused.pop(folder, None)
            return Loaded(model, stamp)
        self._refused[folder] = stamp, monotonic() + seconds, reason
        raise reason


def unreadable(what: str, error: BaseException) -> UnavailableError:
    cause = error.strerror if isinstance(error, OSError) else "there is not enough memory"
    return UnavailableError(f"{what} cannot be read for now: {cause}")


def _diagnose(folder: Path, error: Exception) -> tuple[NpgaError, float]:
    """What to tell callers, and for how long."""
    cause = error.__cause__ or error
    unread = isinstance(cause, OSError | MemoryError)
    if unread and not isinstance(cause, FileNotFoundError):
        return unreadable(title(folder), cause), _RETRY_SECONDS
    reason: NpgaError = damaged(folder, "it does not run")
    if isinstance(error, NpgaError):
        reason = type(error)(error.detail)
    return reason, _RETRY_SECONDS if unread else _RETRY_SECONDS_AFTER_DAMAGE


def _stamp(folder: Path) -> Stamp:
    """Changes if the folder is rebuilt, or while it is still being copied in."""
    try:
        files = {path.name: path.stat() for path in folder.iterdir()}
    except OSError:
        return frozenset()
    return frozenset((name, s.st_ino, s.st_size, s.st_ctime_ns) for name, s in files.items())
