"""A folder that the first release's trainer wrote. Never regenerate it: it must keep opening."""

import json
from pathlib import Path

import numpy as np
import pytest

import npga
from npga.training.checkpoints import digest
from npga.training.recipe import Config, Recipe

FIXTURE = Path(__file__).parent.parent / "fixtures/format-1"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("int8", 0.05)])
def test_it_gives_the_codes_and_labels_that_it_always_gave(precision, tolerance):
    model = npga.load(FIXTURE / "shapes/1", device="cpu", precision=precision)
    files = [FIXTURE / name for name in EXPECTED["files"]]
    assert model.fingerprint == EXPECTED["fingerprint"]
    np.testing.assert_allclose(model.encode(files), EXPECTED[precision], atol=tolerance)
    assert [prediction["label"] for prediction in model.classify(files)] == EXPECTED["labels"]


def test_checkpoints_are_looked_for_under_the_keys_that_they_were_saved_under():
    settings = (Config().model_dump_json(), Recipe().model_dump_json())
    assert digest(*settings) == "56d57db17cd6d6b5ddb2d46c"
