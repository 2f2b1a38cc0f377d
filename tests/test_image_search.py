import subprocess
import sys
from pathlib import Path

from tests.processes import ROOT
from tests.samples import write_folder


def test_the_example_finds_like_images_and_refuses_another_models_codes(server, tmp_path):
    def run(*arguments):
        command = [sys.executable, ROOT / "examples/image_search.py", "--url", server.url]
        return subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True)

    folder = write_folder(tmp_path / "photos", 90, seed=3)
    photo = next(folder.glob("ring/*"))
    (folder / "broken.jpg").write_bytes(b"junk")
    for _ in range(2):
        added = run("add", folder)
        assert added.stdout == "The index holds 90 photographs.\n", added.stderr
        assert "broken.jpg: not an image" in added.stderr
    found = run("find", photo).stdout.splitlines()
    assert found[0] == f"1.000 {photo}"
    assert [Path(line).parent.name for line in found] == ["ring"] * 5
    for command, path in (("find", photo), ("add", folder)):
        assert "not comparable" in run(command, path, "--model", "shapes:2").stderr
