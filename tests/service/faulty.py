"""The npga command, with faults that a test turns on by making files in the folder $FAULTS.

Workers are spawned, and so run this file again.
"""

import errno
import os
import time
from contextlib import suppress
from pathlib import Path

from npga.cli import main
from npga.runtime import model, sessions
from npga_service.engine import decoding
from npga_service.process import supervisor

FAULTS = Path(os.environ["FAULTS"])


def stalling(work, fault, seconds):
    def stall(*arguments, **options):
        time.sleep(seconds)
        while (FAULTS / fault).exists():
            with suppress(FileNotFoundError):
                (FAULTS / f"{fault}.once").unlink()
                break
            time.sleep(0.01)
        return work(*arguments, **options)

    return stall


def read_bytes(path, read=Path.read_bytes):
    if (FAULTS / "disk").exists():
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    return read(path)


# Too slow to be run on the event loop, as a real stall is apt to be.
model.Model.run = stalling(model.Model.run, "inference", 0.01)
decoding.decode = stalling(decoding.decode, "decoding", 0)
decoding.stack_images = stalling(decoding.stack_images, "loop", 0)
Path.read_bytes = read_bytes
if (FAULTS / "gpu").exists():
    supervisor._has_cuda_build = lambda: True
    sessions.choose_provider = lambda _device: sessions.CUDA

if __name__ == "__main__":
    main()
