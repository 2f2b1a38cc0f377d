import json
import os
import resource
import signal
import subprocess
import sys

import pytest

import npga
from tests import samples
from tests.processes import NPGA, eventually, refusal, succeed
from tests.recipes import QUICK_TOML


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPGA_CACHE_DIR", str(tmp_path / "cache"))
    samples.write_table(tmp_path / "rows.csv", samples.rows(120)[1])
    (tmp_path / "quick.toml").write_text(QUICK_TOML)
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_folder_of_images_is_trained_evaluated_listed_and_promoted(here):
    samples.write_folder(here / "my shapes/train", 90)
    samples.write_folder(here / "my shapes/test", 30, seed=1)
    first = succeed("train", "my shapes", "--config", "quick.toml")
    assert first.stdout == "my-shapes:1\n"
    assert "image: 'image'" in first.stderr
    result = json.loads(succeed("evaluate", "my-shapes", "my shapes", "--json").stdout)
    assert result["count"] == 30
    assert result["accuracy"] > 0.9

    assert (
        "npga promote my-shapes 2"
        in succeed("train", "my shapes", "--config", "quick.toml", "--seed", 1).stderr
    )
    assert npga.load("my-shapes").version == 1
    succeed("promote", "my-shapes", 2)
    old, new = succeed("models").stdout.splitlines()
    assert "current" not in old
    assert new.startswith("my-shapes:2") & new.endswith("current, default")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.csv"], "no file, folder or named data set 'absent.csv'"),
        (["rows.csv", "--label", "lable"], "no column 'lable'"),
        (["rows.csv", "--config", "absent.toml"], "absent.toml: No such file"),
        (["rows.csv", "--name", "../out"], "cannot name a model"),
        (["rows.csv", "--models", "rows.csv"], "not a folder that can be written"),
        (["rows.csv", "--encoder", "conv"], "needs images"),
        (["pictures", "--encoder", "conv", "--backbone", "any"], "use --partner"),
        (["rows.csv", "--config", "wild.toml"], "diverged"),
        (["pictures"], "broken.png: not an image"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_nothing(here, arguments, cause):
    (samples.write_folder(here / "pictures", 9) / "ring/broken.png").write_text("junk")
    (here / "wild.toml").write_text(QUICK_TOML + "learning_rate = 1e12")
    assert cause in refusal("train", *arguments)
    assert not (here / "models").exists()


@pytest.mark.parametrize(("size", "place"), [(4000, "cache/samples"), (16_000, "error: models/")])
def test_a_full_disk_leaves_the_store_as_it_was(here, own_store, monkeypatch, size, place):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Or Python might cache half a module.

    def fill():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    before = contents(own_store.root)
    message = refusal(
        "train", here / "rows.csv", "--config", "quick.toml", "--promote", preexec_fn=fill
    )
    assert place in message
    assert message.endswith("File too large")
    assert contents(own_store.root) == before


def test_a_run_that_is_interrupted_then_killed_resumes_to_the_same_model(here, own_store):
    (here / "long.toml").write_text(QUICK_TOML.replace("steps = 40", "steps = 1500"))
    arguments = ["train", "rows.csv", "--config", "long.toml", "--promote", "--resume"]
    often = "import npga.cli, npga.training.run.checkpoints as c; c.INTERVAL = 0; npga.cli.main()"
    before = contents(own_store.root)

    def checkpoints():
        return {path.stat().st_mtime_ns for path in here.glob("cache/checkpoints/*/*.safetensors")}

    for number in (signal.SIGINT, signal.SIGKILL):
        earlier = checkpoints()
        command = [sys.executable, "-c", often, *arguments]
        default_interrupt = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, preexec_fn=default_interrupt
        ) as process:
            eventually(lambda earlier=earlier: checkpoints() - earlier)
            process.send_signal(number)
            assert "Traceback" not in process.communicate()[1]
        assert process.returncode != 0
        assert contents(own_store.root) == before
    assert "afresh" not in succeed(*arguments).stderr
    assert not checkpoints()
    succeed(*arguments[:-1])
    assert npga.load("rows:2").fingerprint == npga.load("rows:3").fingerprint
    assert npga.load("rows").version == 3


@pytest.mark.usefixtures("here")
def test_two_ranks_train_one_model_and_one_publishes_it():
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    arguments = ["train", "rows.csv", "--config", "quick.toml", "--factor", "size"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    result = subprocess.run(
        [*torchrun, *NPGA[1:], *arguments],
        capture_output=True,
        text=True,
        env=environment,
        timeout=200,
    )
    assert result.stdout == "rows:1\n", result.stderr
    succeed(*arguments)
    two, one = (npga.load(f"rows:{version}") for version in (1, 2))
    assert two.fingerprint != one.fingerprint
    assert two.manifest.metrics["accuracy"] == pytest.approx(
        one.manifest.metrics["accuracy"], abs=0.05
    )
