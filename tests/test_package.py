import subprocess
import sys

import pytest

import npga
from npga import machine


def test_every_exported_name_exists():
    assert all(getattr(npga, name) is not None for name in npga.__all__)
    assert {"load", "Client", "AsyncClient"} <= set(npga.__all__)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import npga.cli", "numpy pydantic rich"),
        ("import npga; npga.Client", "torch onnxruntime pyarrow sklearn"),
        ("import npga_service.app", "torch pyarrow sklearn"),
        ("import npga.sklearn", "torch"),
    ],
)
def test_an_entry_point_imports_only_what_it_needs(code, unwanted):
    program = f"{code}; import sys; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert not set(unwanted.split()) & set(modules.stdout.split())


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_cores_follow_the_containers_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert machine.cpu_count(tmp_path) == cores


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(npga.SetupError, match=r"\[train\] extra"):
        machine.require_extra("train")
