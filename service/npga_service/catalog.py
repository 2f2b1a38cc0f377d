"""The models that a worker has loaded, kept in step with the store."""

import asyncio
import logging
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from npga.errors import NotFoundError, NpgaError, UnavailableError
from npga.runtime.model import Model
from npga.runtime.sessions import choose_provider
from npga.store.manifest import damaged
from npga.store.versions import Store
from npga_service.logs import event
from npga_service.settings import Settings

type Stamp = frozenset[tuple[str, int, int, int]]


@dataclass(frozen=True)
class Served:
    """A warm model, with the headers that its answers carry."""

    model: Model
    headers: list[tuple[bytes, bytes]]
    stamp: Stamp


class Catalog:
    """Only the loader thread loads and swaps, so a request sees the old model or the new one."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.store = settings, Store(settings.models)
        self.provider = choose_provider(settings.device)
        self.default: str | None = None
        self.current: dict[str, Served] = {}
        self.problems: dict[str, NpgaError] = {}
        """Why a model's `current` version is not the one being served."""
        self.pinned: OrderedDict[tuple[str, int | None], Served] = OrderedDict()
        self._refused: dict[Path, tuple[Stamp, NpgaError]] = {}
        self._loader = ThreadPoolExecutor(1, "loader")

    def loaded(self, name: str | None, version: int | None) -> Served | None:
        name = name or self.default or ""
        served = self.current.get(name)
        if served is not None and version in (None, served.model.version):
            return served
        try:
            self.pinned.move_to_end((name, version))
        except KeyError:
            return None
        return self.pinned.get((name, version))

    async def get(self, name: str | None, version: int | None) -> Served:
        if served := self.loaded(name, version):
            return served
        return await asyncio.wrap_future(self._loader.submit(self._find, name, version))

    async def refresh(self) -> None:
        await asyncio.wrap_future(self._loader.submit(self._refresh))

    def _find(self, name: str | None, version: int | None) -> Served:
        if name is None or version is None:
            self._refresh()  # It may have been published since the last look.
        if served := self.loaded(name, version):
            return served
        if name is None:
            reasons = "; ".join(problem.detail for problem in self.problems.values())
            raise UnavailableError(f"no model is ready: {reasons or 'the store has no default'}")
        try:
            return self._pin(self._load(self.store.folder(name, version)))
        except OSError as error:
            raise NotFoundError(f"model {name!r} cannot be read: {error.strerror}") from None

    def _refresh(self) -> None:
        """Polling, unlike file events, also works on network and container mounts."""
        try:
            names, default = self.store.names(), self.store.default()
        except OSError:
            return  # The store is out of reach for now, and what is loaded serves on.
        for key, served in self.pinned.copy().items():
            if _stamp(served.model.folder) != served.stamp:
                del self.pinned[key]
        problems = {name: problem for name in names if (problem := self._follow(name))}
        for name, problem in problems.items():
            if str(problem) != str(self.problems.get(name)):
                event("model refused", logging.ERROR, model=name, reason=problem.detail)
        self.problems = problems
        self.current = {name: self.current[name] for name in names if name in self.current}
        if default in self.current or self.default not in self.current:
            self.default = default

    def _follow(self, name: str) -> NpgaError | None:
        """Load, check, warm, then swap. If any of that fails, the old version serves on."""
        old = self.current.get(name)
        try:
            folder = self.store.folder(name)
            if old and old.model.folder == folder and old.stamp == _stamp(folder):
                return None
            new = self.pinned.get((name, int(folder.name))) or self._load(folder)
        except NpgaError as error:
            return error
        except OSError as error:
            return NotFoundError(f"model {name!r} cannot be read: {error.strerror}")
        self.current = self.current | {name: new}
        self.pinned.pop((name, new.model.version), None)
        if old and old.model.folder != folder:
            self._pin(old)  # Callers who pinned it are about to ask.
        event("serving", model=name, version=new.model.version, precision=new.model.precision)
        return None

    def _load(self, folder: Path) -> Served:
        stamp = _stamp(folder)
        if (refused := self._refused.get(folder)) and refused[0] == stamp:
            raise refused[1].with_traceback(None)
        try:
            model = Model(
                folder, self.provider, self.settings.precision, self.settings.thread_count
            )
            model.warm()
        except Exception as error:
            reason = error if isinstance(error, NpgaError) else damaged(folder, "it does not run")
            self._refused[folder] = stamp, reason
            raise reason from error
        headers = [
            (b"npga-model", model.reference.encode()),
            (b"npga-fingerprint", model.fingerprint.encode()),
            (b"npga-precision", model.precision.encode()),
        ]
        return Served(model, headers, stamp)

    def _pin(self, served: Served) -> Served:
        self.pinned[served.model.name, served.model.version] = served
        while len(self.pinned) > self.settings.pinned_models:
            self.pinned.popitem(last=False)
        return served


def _stamp(folder: Path) -> Stamp:
    """Changes if the folder is rebuilt, or while it is still being copied in."""
    try:
        files = {path.name: path.stat() for path in folder.iterdir()}
    except OSError:
        return frozenset()
    return frozenset((name, s.st_ino, s.st_size, s.st_ctime_ns) for name, s in files.items())
