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
        ("import npga_service.process.supervisor", "numpy onnxruntime fastapi"),
        ("import npga_service.process.worker", "torch pyarrow sklearn grpc opentelemetry.sdk"),
        ("import npga.sklearn", "torch"),
    ],
)
def test_an_entry_point_imports_only_what_it_needs(code, unwanted):
    program = f"{code}; import sys; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert not set(unwanted.split()) & set(modules.stdout.split())


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "200000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "300000 100000"}, 3),
        ("0::/a", {"b/cpu.max": "100000 100000"}, 64),
        ("2:cpu,cpuacct:/docker/hidden", version_1("cpu", "400000"), 4),
        ("2:cpu:/a\n0::/", version_1("cpu", "-1") | version_1("cpu/a", "500000"), 5),
        ("2:cpu:/", version_1("cpu", "-1"), 64),
    ],
)
def test_cores_follow_the_least_quota(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert machine.cpu_count(tmp_path) == cores


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(npga.SetupError, match=r"\[train\] extra"):
        machine.require_extra("train")
