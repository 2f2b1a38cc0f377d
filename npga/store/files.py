"""Writes that appear whole or not at all."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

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


def _create_locked(draft: Path) -> IO[bytes]:
    """The lock ends with the process, so it tells a live draft from an abandoned one."""
    while True:
        file = draft.open("xb")
        with suppress(OSError):  # Where there are no locks, nothing is swept either.
            fcntl.flock(file, fcntl.LOCK_EX)
        if draft.exists():
            return file
        file.close()  # Another process swept it up in the instant before it was locked.


def _sweep(folder: Path) -> None:
    for draft in folder.glob(_DRAFTS):
        with suppress(OSError), draft.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()
