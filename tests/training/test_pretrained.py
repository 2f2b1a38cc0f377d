import json

import numpy as np
import pytest

import npga
from npga.errors import NotFoundError
from npga.store.versions import Store
from tests import samples
from tests.recipes import fitted

transformers = pytest.importorskip("transformers")


def test_a_backbone_from_a_folder_is_exported_with_its_npga_as_one_graph(tmp_path, images):
    transformers.set_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    backbone = transformers.Dinov2Model(transformers.Dinov2Config(**shape))
    backbone.half().save_pretrained(tmp_path / "tiny")  # As many are published.
    statistics = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (tmp_path / "tiny/preprocessor_config.json").write_text(json.dumps(statistics))
    recipe = {"encoder": "pretrained", "backbone": str(tmp_path / "tiny"), "size": 42, "steps": 60}
    folder = fitted(samples.picture_set(), recipe)
    assert not any(
        str(tmp_path).encode() in data or b"site-packages" in data for data in folder.files.values()
    )
    Store(tmp_path).publish("m", folder.files)
    model = npga.load(tmp_path / "m")
    assert model.spec.shape == (42, 42, 3)
    assert (
        np.mean([p["label"] for p in model.classify(images)] == samples.pictures(12)[1]["label"])
        > 0.8
    )
    np.testing.assert_allclose(
        model.encode(images[:1], part="label"), model.encode(images)[:1, :128], atol=1e-3
    )


def test_a_folder_that_is_no_backbone_is_named(tmp_path):
    with pytest.raises(NotFoundError, match="cannot be loaded"):
        fitted(samples.picture_set(), {"encoder": "pretrained", "backbone": str(tmp_path)})
