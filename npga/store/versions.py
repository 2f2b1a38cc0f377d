"""A store of named, numbered models, and the pointers that say which are served."""

import errno
import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from npga.errors import InputError, ModelError, NotFoundError
from npga.inputs.names import listing
from npga.store.files import write_atomically
from npga.store.manifest import MANIFEST

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_VERSION = re.compile(r"[1-9][0-9]{0,8}")
_RESERVED = ("default", "readme.md")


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
        """The model that requests without a name get."""
        names, pointed = self.names(), _read_pointer(self.root / "default")
        return pointed if pointed or not names else names[0]

    def current(self, name: str) -> int:
        """The version that unpinned requests get."""
        if not (versions := self.versions(name)):
            raise NotFoundError(
                f"there is no model {name!r}; the models are {listing(self.names())}"
            )
        pointed = _read_pointer(self.root / name / "current")
        if pointed is None:  # Folders that were saved or copied in. The first stays, as ever.
            return versions[0]
        if not _VERSION.fullmatch(pointed):
            raise ModelError(f"{name}/current names no version; run npga promote {name} VERSION")
        return int(pointed)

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
        """Add the next version. One rename makes it appear, so no reader sees half of it."""
        check_name(name)
        with staged(self.root) as stage:
            write_folder(stage / "1", files)
            write_atomically(stage / "current", b"1\n")
            default, version = self.default() or name, 1
            if not _claim(stage, self.root / name):
                version = max(self.versions(name), default=0) + 1
                while not _claim(stage / "1", self.root / name / str(version)):
                    version += 1
        if not (self.root / "default").exists():
            self.set_default(default)
        return version

    def promote(self, name: str, version: int) -> None:
        write_atomically(self.folder(name, version).parent / "current", b"%d\n" % version)

    def set_default(self, name: str) -> None:
        write_atomically(self.root / "default", f"{name}\n".encode())


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        write_atomically(folder / name, data)


@contextmanager
def staged(parent: Path) -> Iterator[Path]:
    """A hidden folder to build in and rename. Those that killed processes left are swept up."""
    parent.mkdir(parents=True, exist_ok=True)
    lock, stage = os.open(parent, os.O_RDONLY), parent / f".staging-{secrets.token_hex(8)}"
    try:
        if _try_lock(lock):
            for stale in parent.glob(".staging-*"):
                shutil.rmtree(stale, ignore_errors=True)
        stage.mkdir()
        yield stage
        os.fsync(lock)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        os.close(lock)


def _try_lock(descriptor: int) -> bool:
    """Wait for other publishers. NFS cannot lock a folder; renames keep it safe all the same."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError:
        return False
    return True


def _claim(draft: Path, place: Path) -> bool:
    try:
        draft.rename(place)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def _read_pointer(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except FileNotFoundError:
        return None
