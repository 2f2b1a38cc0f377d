"""Linux, without the modules and functions that Windows lacks."""

import os

import pytest

from tests import samples
from tests.processes import refusal, serving, succeed
from tests.recipes import QUICK_TOML
from tests.service.callers import encode

# The libraries that are imported first choose by the system's name, and so need them here.
LACKING = """
import os, signal, sys, portalocker, psutil, uvicorn.supervisors
sys.modules.update(dict.fromkeys(["fcntl", "resource", "uvloop"]))
os.process_cpu_count = os.cpu_count
del os.pread, os.pwrite, os.sched_setaffinity, os.sched_getaffinity, signal.SIGHUP
"""


@pytest.fixture
def _lacking(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(LACKING)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@pytest.mark.usefixtures("_lacking")
def test_training_and_one_worker_need_no_unix_module(tmp_path):
    (config := tmp_path / "quick.toml").write_text(QUICK_TOML + 'encoder = "linear"')
    data, models = samples.write_folder(tmp_path / "toys", 60), tmp_path / "models"
    succeed("train", data, "--config", config, "--models", models)
    with serving(models, workers=None) as server:
        assert encode(server).status_code == 200
        assert server.metric('npga_requests_total{route="/encode"') == 1
    assert "only one worker" in refusal("serve", "--models", models, "--workers", 2)
