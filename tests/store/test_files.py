import subprocess
import sys

import pytest

from npga.store.files import replacing, write_atomically

WRITER = """
import pathlib, sys
from npga.store.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as file:
    print(flush=True)
    file.write(sys.stdin.buffer.read())
"""


def writer(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes)
    process.stdout.readline()
    return process


def test_the_next_write_sweeps_up_a_killed_runs_draft_and_no_other_file(tmp_path):
    (tmp_path / ".mine.partial").touch()
    with writer(tmp_path / "live") as live, writer(tmp_path / "killed") as killed:
        killed.kill()
        killed.wait()
        write_atomically(tmp_path / "next", b"")
        live.communicate(b"whole")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".mine.partial", "live", "next"]
    assert (tmp_path / "live").read_bytes() == b"whole"


def test_an_error_leaves_the_old_file_and_nothing_else(tmp_path):
    write_atomically(path := tmp_path / "codes", b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path):
        raise KeyboardInterrupt
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old")]
