"""Folders whose rules hold what training learned: a range, bands, and a column's offset."""

import json
import shutil

import numpy as np
import pytest

import npga
from tests.processes import ROOT

FIXTURE = ROOT / "tests/fixtures/format-2"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
INPUTS = {"bands": [FIXTURE / "pages.tif"], "offset": [[1.7e9 + 10.25, 0.5]]}


@pytest.mark.parametrize(
    ("name", "precision", "tolerance"),
    [("bands", "float32", 1e-3), ("bands", "int8", 0.05), ("offset", "float32", 1e-3)],
)
def test_it_gives_the_codes_that_it_always_gave(name, precision, tolerance):
    model = npga.load(FIXTURE / name, device="cpu", precision=precision)
    assert model.fingerprint == EXPECTED[name]["fingerprint"]
    np.testing.assert_allclose(model.encode(INPUTS[name]), EXPECTED[name]["codes"], atol=tolerance)


def test_it_gives_the_predictions_that_it_always_gave():
    row = {"site": "Coast", "age": "", "seen": "14/03/2022"}
    [found] = npga.load(FIXTURE / "labels", device="cpu").classify([row])
    for name, wanted in EXPECTED["labels"].items():
        assert found[name] == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("name", INPUTS)
def test_the_fingerprint_covers_what_the_rule_has_learned(tmp_path, name):
    path = shutil.copytree(FIXTURE / name / "1", tmp_path / "1") / "manifest.json"
    manifest = json.loads(path.read_text())
    rule = manifest["input"]
    (rule["decoding"]["levels"] if name == "bands" else rule["centre"])[0] += 1
    path.write_text(json.dumps(manifest))
    with pytest.raises(npga.ModelError, match="fingerprint"):
        npga.load(path.parent)
