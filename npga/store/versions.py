"""A store of named, numbered models, and the pointers that say which are served."""

import html
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from npga.errors import InputError, ModelError, NotFoundError
from npga.inputs.names import listing
from npga.store.files import try_lock, write_atomically
from npga.store.manifest import MANIFEST, REPORT, SUMMARY

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_VERSION = re.compile(r"[1-9][0-9]{0,8}")
_RESERVED = ("default", "readme.md")
_ISSUED = ".issued"
"""Holds an empty file, NAME@VERSION, for each number given out. It outlives the model's folder."""


def is_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None and name.lower() not in _RESERVED


def check_name(name: str) -> str:
    """Names become folders and headers, so they are held to a safe alphabet."""
    if not is_name(name):
        raise InputError(
            f"{name[:80]!r} cannot name a model: use up to 64 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit, and not 'default'"
        )
    return name


def parse_reference(reference: str) -> tuple[str, int | None]:
    """NAME or NAME:VERSION."""
    name, colon, version = reference.partition(":")
    if colon and not _VERSION.fullmatch(version):
        raise InputError(f"{version[:40]!r} is not a version; versions are 1, 2, 3, ...")
    return check_name(name), int(version) if colon else None


@dataclass(frozen=True)
class Store:
    root: Path

    def names(self) -> list[str]:
        folders = self.root.iterdir() if self.root.is_dir() else ()
        return sorted(f.name for f in folders if is_name(f.name) and self.versions(f.name))

    def versions(self, name: str) -> list[int]:
        try:
            entries = os.listdir(self.root / check_name(name))  # noqa: PTH208
        except FileNotFoundError, NotADirectoryError:
            return []
        return sorted(int(entry) for entry in entries if _VERSION.fullmatch(entry))

    def default(self) -> str | None:
        """The model that requests without a name get. None if the store is empty."""
        if len(names := self.names()) < 2:
            return names[0] if names else None
        if (name := self.promoted_default()) not in names:
            raise ModelError(
                f"the store's file 'default' is missing or names none of {listing(names)}; "
                "choose one with: npga promote NAME VERSION --default"
            )
        return name

    def current(self, name: str) -> int:
        """The version that unpinned requests get."""
        if not (versions := self.versions(name)):
            raise NotFoundError(
                f"there is no model {name!r}; the models are {listing(self.names())}"
            )
        version = versions[0] if len(versions) == 1 else self.promoted(name)
        if version is None or version not in versions:
            raise ModelError(
                f"{name}/current is missing or names none of the model's versions; "
                f"choose one with: npga promote {name} VERSION"
            )
        return version

    def promoted_default(self) -> str | None:
        """What the file `default` says, whether or not that model is there."""
        return name if is_name(name := _read_pointer(self.root / "default")) else None

    def promoted(self, name: str) -> int | None:
        """What the file `NAME/current` says, whether or not that version is there."""
        version = _read_pointer(self.root / check_name(name) / "current")
        return int(version) if _VERSION.fullmatch(version) else None

    def folder(self, name: str, version: int | None = None) -> Path:
        versions = self.versions(name)
        version = version if version and versions else self.current(name)
        if version not in versions:
            known = ", ".join(map(str, versions[-16:]))
            raise NotFoundError(f"model {name!r} has no version {version}, only {known}")
        return self.root / name / str(version)

    def locate(self, model: str | os.PathLike[str]) -> Path:
        """The folder of NAME, NAME:VERSION, a model's folder, or a version's folder."""
        path = Path(model).resolve()
        if (
            isinstance(model, str)
            and is_name(name := model.partition(":")[0])
            and self.versions(name)
        ):
            return self.folder(*parse_reference(model))
        if (path / MANIFEST).exists() or (path.is_dir() and _VERSION.fullmatch(path.name)):
            return path
        if is_name(path.name) and Store(path.parent).versions(path.name):
            return Store(path.parent).folder(path.name)
        raise NotFoundError(
            f"{os.fspath(model)!r} is neither a model folder nor a model in {self.root}, "
            f"which holds {listing(self.names())}"
        )

    def check_writable(self) -> None:
        """Find out before training, not after it."""
        nearest = next(
            p for p in (self.root.absolute(), *self.root.absolute().parents) if p.exists()
        )
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise InputError(f"the model store {self.root} is not a folder that can be written to")

    def publish(self, name: str, files: Mapping[str, bytes]) -> int:
        """Add the next version, or change nothing. One rename makes it appear whole."""
        home = self.root / check_name(name)
        with staged(self.root) as stage, ExitStack() as undo:
            write_folder(stage / "version", files)
            names, versions = self.names() or [name], self.versions(name)
            version = self._issue(name, undo)
            if REPORT in files and SUMMARY in files:  # Then no checksum covers the report.
                write_folder(
                    stage / "version", {REPORT: titled(files[REPORT], f"{name}:{version}")}
                )
            # A lone choice is about to have a rival, so it is written down. Several stay open.
            _make_folder(home, undo)
            if len(versions) < 2:
                _point(home / "current", str(versions[0] if versions else version), undo)
            if len(names) < 2:
                _point(self.root / "default", names[0], undo)
            (stage / "version").rename(home / str(version))
            undo.pop_all()
        return version

    def promote(self, name: str, version: int) -> None:
        self.folder(name, version)
        with staged(self.root):  # Its lock keeps the version from being deleted meanwhile.
            home = self.folder(name, version).parent
            self._record_last_issued(name)
            write_atomically(home / "current", b"%d\n" % version)

    def delete(self, name: str, version: int | None) -> list[int]:
        """One version, or all. One rename makes it go whole. Returns the numbers."""
        if not self.versions(name):
            self.current(name)
        with staged(self.root) as stage:
            versions = [version] if version else self.versions(name)
            if version and version == self.current(name):
                raise InputError(
                    f"{name}:{version} is the current version; promote another first, "
                    f"or delete the whole model with: npga delete {name}"
                )
            if not version and name == self.default():
                raise InputError(
                    f"{name} is the default model; first choose another with: "
                    "npga promote NAME VERSION --default"
                )
            doomed = self.folder(name, version) if version else self.root / name
            self._record_last_issued(name)
            doomed.rename(stage / "deleted")
        return versions

    def set_default(self, name: str) -> None:
        write_atomically(self.root / "default", f"{name}\n".encode())

    def _issue(self, name: str, undo: ExitStack) -> int:
        """Callers pin versions, so a number is never used twice, whatever has been deleted."""
        _make_folder(self.root / _ISSUED, undo)
        version = self._last_issued(name)
        while True:
            record = self.root / _ISSUED / f"{name}@{(version := version + 1)}"
            with suppress(FileExistsError):
                record.touch(exist_ok=False)
                undo.callback(record.unlink)
                return version

    def _record_last_issued(self, name: str) -> None:
        """A folder or a pointer may be all that shows a number to have been used."""
        (self.root / _ISSUED).mkdir(exist_ok=True)
        with suppress(FileExistsError):
            (self.root / _ISSUED / f"{name}@{self._last_issued(name)}").touch(exist_ok=False)

    def _last_issued(self, name: str) -> int:
        records = (path.name.partition("@")[2] for path in self.root.glob(f"{_ISSUED}/{name}@*"))
        recorded = map(int, filter(_VERSION.fullmatch, records))
        return max([self.promoted(name) or 0, *self.versions(name), *recorded])


def titled(page: bytes, reference: str) -> bytes:
    """A report that names its model. It was written before a store gave that a name."""
    for tag in (b"<title>", b"<h1>"):
        page = page.replace(tag, tag + f"{html.escape(reference)} · ".encode(errors="replace"), 1)
    return page


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        write_atomically(folder / name, data)


@contextmanager
def staged(parent: Path) -> Iterator[Path]:
    """A hidden folder to build in and rename. Those that killed processes left are swept up."""
    parent.mkdir(parents=True, exist_ok=True)
    stage = parent / f".staging-{secrets.token_hex(8)}"
    with _alone_in(parent) as alone:
        for stale in parent.glob(".staging-*") if alone else ():
            shutil.rmtree(stale, ignore_errors=True)
        try:
            stage.mkdir()
            yield stage
        finally:
            shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def _alone_in(folder: Path) -> Iterator[bool]:
    """Wait for other publishers. NFS and Windows lock no folder; the records keep numbers apart."""
    if os.name == "nt":
        yield False
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield try_lock(descriptor)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(folder: Path, undo: ExitStack) -> None:
    with suppress(FileExistsError):
        folder.mkdir()
        undo.callback(folder.rmdir)


def _point(pointer: Path, target: str, undo: ExitStack) -> None:
    if _read_pointer(pointer) != target:
        before = pointer.read_bytes() if pointer.exists() else None
        write_atomically(pointer, f"{target}\n".encode())
        undo.callback(
            lambda: pointer.unlink() if before is None else write_atomically(pointer, before)
        )


def _read_pointer(pointer: Path) -> str:
    try:
        return pointer.read_text(errors="replace").strip()
    except FileNotFoundError, NotADirectoryError:
        return ""
