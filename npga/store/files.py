"""Writes that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import portalocker

_DRAFTS = f".*.{'[0-9a-f]' * 8}.partial"


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once the block has ended without an error.

    Drafts that killed processes left in the same folder are swept up.
    """
    _sweep(path.parent)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with _create_locked(draft) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            _release_on_windows(file)
            draft.replace(path)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def try_lock(file: IO[bytes] | int, wait: bool = True) -> bool:
    """Lock an open file until it is closed. Some file systems cannot."""
    flags = portalocker.LOCK_EX if wait else portalocker.LOCK_EX | portalocker.LOCK_NB
    try:
        portalocker.lock(file, flags)
    except OSError, portalocker.LockException:
        return False
    return True


def _create_locked(draft: Path) -> IO[bytes]:
    """The lock ends with the process, so it tells a live draft from an abandoned one."""
    while True:
        file = draft.open("xb")
        try_lock(file)  # Where there are no locks, nothing is swept either.
        if draft.exists():
            return file
        file.close()  # Another process swept it up in the instant before it was locked.


def _sweep(folder: Path) -> None:
    for draft in folder.glob(_DRAFTS):
        with suppress(OSError), draft.open("r+b") as file:
            if try_lock(file, wait=False):
                _release_on_windows(file)
                draft.unlink()


def _release_on_windows(file: IO[bytes]) -> None:
    """There, a file that is open can be neither renamed nor deleted."""
    if os.name == "nt":
        file.close()
