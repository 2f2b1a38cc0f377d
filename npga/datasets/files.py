"""The files of a named set: from a local folder, or downloaded once and checked."""

import gzip
import zlib
from collections.abc import Callable
from pathlib import Path

import pooch

from npga.errors import InputError, NotFoundError
from npga.inputs.spec import Array
from npga.machine import cache_folder


def read(url: str, checksum: str, data_dir: Path | None, parse: Callable[[bytes], Array]) -> Array:
    """Parse the file that `url` names. A local copy may be unzipped, and is not checksummed."""
    name = url.rpartition("/")[2]
    path = _download(url, name, checksum) if data_dir is None else _find(name, data_dir)
    try:
        data = path.read_bytes()
        return parse(gzip.decompress(data) if path.suffix == ".gz" else data)
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _find(name: str, folder: Path) -> Path:
    for pattern in (name, name.removesuffix(".gz")):
        for path in (folder / pattern, *folder.glob(f"*/{pattern}")):
            if path.is_file():
                return path
    raise NotFoundError(f"{folder} does not hold {name}")


def _download(url: str, name: str, checksum: str) -> Path:
    try:
        return Path(pooch.retrieve(url, checksum, name, cache_folder("downloads")))
    except (OSError, ValueError) as error:
        cause = "its checksum differs" if isinstance(error, ValueError) else type(error).__name__
        raise NotFoundError(
            f"{url} could not be downloaded ({cause}); give a local copy with --data-dir"
        ) from None
