"""The models that a worker has loaded, kept in step with the store."""

import asyncio
import logging
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from npga.errors import ModelError, NotFoundError, NpgaError, UnavailableError
from npga.runtime.model import Model
from npga.runtime.sessions import choose_provider
from npga.store.versions import Store
from npga_service.engine.loading import Loaded, Loader, unreadable
from npga_service.logs import event
from npga_service.settings import Settings

DEFAULT = "default"
"""The key in `problems` for the pointer to the default model. No model can have this name."""


class Catalog:
    """Only the loader thread loads and swaps, so a request sees the old model or the new one.

    What is being served changes only for a pointer that names something sound.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._store = settings, Store(settings.models)
        self.provider = choose_provider(settings.device)
        self.default: str | None = None
        self.current: dict[str, Loaded] = {}
        self.problems: dict[str, NpgaError] = {}
        """Why the store's pointers are not being followed, by model."""
        self._versions: dict[str, list[int]] = {}
        self._pinned: OrderedDict[tuple[str, int | None], Loaded] = OrderedDict()
        self._loader = Loader(settings, self.provider)
        self._thread = ThreadPoolExecutor(1, "loader")

    async def get(self, name: str | None, version: int | None) -> Model:
        if loaded := self._loaded(name, version):
            return loaded.model
        return (await asyncio.wrap_future(self._thread.submit(self._find, name, version))).model

    def versions(self, model: Model) -> list[int]:
        """As of the last look at the store, which the event loop must not wait for."""
        return sorted({*self._versions.get(model.name, ()), model.version or 1})

    async def refresh(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._refresh))

    async def follow(self) -> None:
        """Polling, unlike file events, also works on network and container mounts."""
        while True:
            await asyncio.sleep(self._settings.poll_seconds)
            await self.refresh()

    def _loaded(self, name: str | None, version: int | None) -> Loaded | None:
        name = name or self.default or ""
        loaded = self.current.get(name)
        if loaded is not None and version in (None, loaded.model.version):
            return loaded
        with suppress(KeyError):
            self._pinned.move_to_end((name, version))
        return self._pinned.get((name, version))

    def _find(self, name: str | None, version: int | None) -> Loaded:
        if version is None:
            self._refresh()  # It may have been published since the last look.
        if loaded := self._loaded(name, version):
            return loaded
        if name is None:
            reasons = "; ".join(problem.detail for problem in self.problems.values())
            raise UnavailableError(f"no default model is ready: {reasons or 'the store is empty'}")
        try:
            return self._pin(self._loader.load(self._store.folder(name, version)))
        except OSError as error:
            raise unreadable(f"model {name!r}", error) from None

    def _refresh(self) -> None:
        try:
            problems = self._follow_store()
        except OSError as error:
            problems = {DEFAULT: unreadable("the store", error)}
        for name, problem in problems.items():
            if str(problem) != str(self.problems.get(name)):
                event("model refused", logging.ERROR, model=name, reason=problem.detail)
        self.problems = problems

    def _follow_store(self) -> dict[str, NpgaError]:
        names = self._store.names()
        if self.current and not names:  # It has been moved or unmounted, and may come back.
            return {DEFAULT: UnavailableError("the store is missing or empty")}
        self._versions = {name: self._store.versions(name) for name in names}
        for key, loaded in self._pinned.copy().items():
            if not loaded.is_on_disk():
                del self._pinned[key]
        problems = {name: problem for name in names if (problem := self._follow_model(name))}
        if problem := self._follow_default(names):
            problems[DEFAULT] = problem
        self.current = {n: m for n, m in self.current.items() if n in names or n == self.default}
        return problems

    def _follow_default(self, names: list[str]) -> NpgaError | None:
        try:
            default = self._store.default()
        except ModelError as error:
            return error
        if self.default not in self.current:
            self.default = default
        elif default != self.default and self._store.promoted_default() not in names:
            return NotFoundError(
                f"the default model, {self.default!r}, has left the store; "
                "choose another with: npga promote NAME VERSION --default"
            )
        elif default in self.current:
            self.default = default
        return None

    def _follow_model(self, name: str) -> NpgaError | None:
        """Load, check, warm, then swap. If any of that fails, the old version serves on."""
        old = self.current.get(name)
        try:
            version = self._store.current(name)
            if old and version == old.model.version and old.is_on_disk():
                return None
            if old and version not in (old.model.version, self._store.promoted(name)):
                return NotFoundError(
                    f"{old.model.reference} has left the store; "
                    f"choose another version with: npga promote {name} VERSION"
                )
            folder = self._store.folder(name, version)
            new = self._pinned.get((name, version)) or self._loader.load(folder)
        except NpgaError as error:
            return error
        except OSError as error:
            return unreadable(f"model {name!r}", error)
        self.current = self.current | {name: new}
        self._pinned.pop((name, version), None)
        if old and old.model.version != version:
            self._pin(old)  # Callers who pinned it are about to ask.
        event("serving", model=name, version=version, precision=new.model.precision)
        return None

    def _pin(self, loaded: Loaded) -> Loaded:
        self._pinned[loaded.model.name, loaded.model.version] = loaded
        while len(self._pinned) > self._settings.pinned_models:
            self._pinned.popitem(last=False)
        return loaded
