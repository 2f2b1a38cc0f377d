"""A folder that the first release's trainer wrote. Never regenerate it: it must keep opening."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import npga

FIXTURE = Path(__file__).parent.parent / "fixtures/format-1"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("int8", 0.05)])
def test_it_gives_the_codes_and_labels_that_it_always_gave(precision, tolerance):
    model = npga.load(FIXTURE / "shapes/1", device="cpu", precision=precision)
    files = [FIXTURE / name for name in EXPECTED["files"]]
    assert model.fingerprint == EXPECTED["fingerprint"]
    np.testing.assert_allclose(model.encode(files), EXPECTED[precision], atol=tolerance)
    assert [prediction["label"] for prediction in model.classify(files)] == EXPECTED["labels"]


def test_its_summary_shows_no_sample_and_it_opens_without_its_report(tmp_path):
    folder = shutil.copytree(FIXTURE / "shapes/1", tmp_path / "1")
    assert b"<img" in (folder / "report.html").read_bytes()
    summary = npga.load(folder).summary()
    assert b"Confusion" in summary
    assert b"<img" not in summary
    (folder / "report.html").unlink()
    assert npga.load(folder).fingerprint == EXPECTED["fingerprint"]
