"""What the README, the docs, the example and the compose file tell users to run."""

import os
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from npga.training.config import Config, Recipe
from npga_service.settings import Settings
from tests import samples
from tests.processes import ROOT, eventually, serving, succeed
from tests.recipes import QUICK_TOML

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def blocks(document, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / document).read_text(), re.DOTALL)


@pytest.fixture(scope="module", autouse=True)
def _npga_on_the_path():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        yield


def compose(service, *arguments):
    """The command line that the service's container would run."""
    entrypoint = COMPOSE[service].get("entrypoint", ["npga"])
    if os.geteuid() or not shutil.which("setpriv"):  # Only root can become the store's owner.
        entrypoint = ["npga"]
    command = arguments or COMPOSE[service].get("command", ["serve"])
    return [part.replace("$$", "$") for part in [*entrypoint, *map(str, command)]]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder in which the compose file's `demo` has run."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "models").mkdir()
    subprocess.run(
        compose("demo"), env=os.environ | {"NPGA_MODELS": "models"}, cwd=folder, check=True
    )
    return folder


@pytest.fixture(scope="module")
def demo(home):
    with serving(None, command=["npga", "demo"], cwd=home) as server:
        yield server


def test_the_curl_line_that_the_demo_prints_works(demo):
    [line] = re.findall(r"curl .*", demo.log.read_text())
    assert '"label":"3"' in subprocess.check_output(line, shell=True, text=True)
    assert demo.http.get("/models/digits").json()["precision"] == "int8"


@pytest.mark.parametrize("document", ["README.md", "docs/python.md"])
def test_the_python_snippets_run(demo, home, document):
    shutil.copytree(
        ROOT / "npga/cli",
        home / "npga/cli",
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("*.py*"),
    )
    program = "\n".join(blocks(document, "python")).replace("http://127.0.0.1:8000", demo.url)
    assert "import npga" in program
    subprocess.run([sys.executable, "-P", "-c", program], cwd=home, check=True)


def test_the_compose_trainer_trains_on_mounted_data_and_the_service_follows(home, tmp_path):
    models = shutil.copytree(home / "models", tmp_path / "models")
    (tmp_path / "quick.toml").write_text(QUICK_TOML)
    data, environment = (
        samples.write_folder(tmp_path / "toys", 60),
        os.environ | {"NPGA_MODELS": str(models)},
    )
    subprocess.run(compose("demo"), env=environment, check=True)
    with serving(models, command=compose("service")) as server:
        arguments = ["train", data, "--promote", "--config", tmp_path / "quick.toml"]
        subprocess.run(compose("trainer", *arguments), env=environment, check=True)
        succeed("promote", "toys", 1, "--default", env=environment)
        eventually(lambda: server.http.get("/models").json()["default"] == "toys")
        probe = [sys.executable, "-m", "npga_service.probe"]
        subprocess.run(
            probe, env=os.environ | {"NPGA_PORT": str(httpx.URL(server.url).port)}, check=True
        )
    assert [path.name for path in models.glob("digits/[0-9]*")] == ["1"]
    assert all(path.stat().st_mode & stat.S_IROTH for path in models.rglob("*"))
    assert COMPOSE["service"]["ports"][0].startswith("127.0.0.1:")
    assert COMPOSE["service"]["volumes"] == ["./models:/models:ro,z"]


@pytest.mark.parametrize("service", COMPOSE.values(), ids=COMPOSE)
def test_compose_builds_each_image_here_with_every_argument(service):
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert service["pull_policy"] == "build"
    assert set(service["build"]["args"]) == set(re.findall(r"^ARG (\w+)", dockerfile, re.MULTILINE))
    assert f" AS {service['build']['target']}\n" in dockerfile
    assert all(mount.endswith("z") for mount in service["volumes"] if "/cache" not in mount)


def test_the_example_goes_from_a_folder_to_an_svm_and_neighbours(server, tmp_path):
    example = [
        sys.executable,
        ROOT / "examples/folder_to_svm.py",
        samples.write_folder(tmp_path, 60, seed=3),
        server.url,
    ]
    accuracy, neighbours = subprocess.check_output(example, text=True).splitlines()
    assert accuracy == "SVM accuracy: 100.0%"
    assert len(set(re.findall(r"(\w+)/", neighbours))) == 1


def test_every_setting_is_documented():
    operation, training = (
        (ROOT / f"docs/{page}.md").read_text() for page in ("operation", "training")
    )
    assert [name for name in Settings.model_fields if f"NPGA_{name.upper()}" not in operation] == []
    assert [
        name
        for name in [*Recipe.model_fields, *Config.model_fields]
        if not re.search(rf"[`\[]{name}\b", training)
    ] == []
