import numpy as np
import pytest
import torch

import npga
from npga.errors import InputError
from npga.store.versions import Store
from npga.training.config import Recipe
from npga.training.data.rows import Split
from npga.training.export.folder import export
from npga.training.fit.loop import fit
from npga.training.run.checkpoints import Checkpoints
from npga.training.run.context import Context
from tests import samples
from tests.backbones import resnet, saved, transformers, trunk, vit
from tests.recipes import CONV, Interrupting, trained


def settings(backbone, folder, **changes):
    name = saved(backbone, folder / "tiny")
    quick = {"size": 28, "units": 32, "steps": 60, "batch": 32}
    return {"encoder": "finetuned", "backbone": name} | quick | changes


@pytest.mark.parametrize(
    ("backbone", "views", "side", "wanted"), [(resnet, 2, 16, 16), (vit, 1, 48, 28)]
)
def test_the_served_model_is_the_one_that_learned(tmp_path, backbone, views, side, wanted):
    data = samples.picture_set(views=views, side=side)
    result = trained(data, settings(backbone(), tmp_path, crop=0.8))
    folder = export(result)
    assert not any(str(tmp_path).encode() in written for written in folder.files.values())
    Store(tmp_path).publish("m", folder.files)
    model = npga.load(tmp_path / "m")
    assert (model.spec.height, model.manifest.int8) == (wanted, None)
    x = data.samples(model.spec)[:50]
    np.testing.assert_allclose(model.encode(x, part="gain"), result.encode(x)[:, 16:], atol=1e-3)
    predicted = np.array([p["label"] for p in model.classify(x)])
    assert np.mean(predicted == samples.pictures(240)[1]["label"][:50]) > 0.8


@pytest.mark.parametrize(("backbone", "share"), [(resnet, 0.1), (vit, 0.005)])
def test_the_trunk_learns_at_a_share_of_the_rate(tmp_path, backbone, share):
    """Adam's first step moves a weight by the rate, which is here at 0.5 / 0.85 of its peak."""
    recipe = Recipe(**settings(backbone(), tmp_path, steps=1, weight_decay=0, learning_rate=0.85))
    data = samples.picture_set(40)
    network, _ = fit(Context(data), recipe, Split.everything(data))
    pairs = zip(
        network.encoder.trunk.parameters(), trunk(recipe.backbone).parameters(), strict=True
    )
    moved = max((after - before).abs().max().item() for after, before in pairs)
    assert moved == pytest.approx(0.5 * share, rel=0.01)


@pytest.mark.parametrize("backbone", [resnet, lambda: vit(hidden_dropout_prob=0.5)])
def test_an_interrupted_fit_resumes_to_the_same_weights(tmp_path, monkeypatch, backbone):
    monkeypatch.setattr("npga.training.run.checkpoints.INTERVAL", 0)
    recipe, data = Recipe(**settings(backbone(), tmp_path, steps=8)), samples.picture_set(40)
    split, saver = Split.everything(data), Checkpoints(tmp_path / "saved", resume=True)
    with pytest.raises(KeyboardInterrupt):
        fit(Context(data, checkpoints=saver, progress=Interrupting(0.55)), recipe, split)
    resumed, straight = (fit(Context(data, checkpoints=c), recipe, split)[0] for c in (saver, None))
    torch.testing.assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)


def test_several_partners_share_the_main_encoders_input(tmp_path):
    data, partner = samples.picture_set(60, side=48), settings(resnet(), tmp_path, steps=5)
    partners = [partner, partner | {"encoder": "pretrained"}]
    folder = export(trained(data, CONV | {"size": 32, "steps": 5}, partners=partners))
    assert folder.manifest.input.height == 32
    assert folder.manifest.parts == {"label": (0, 48), "gain": (48, 96)}
    assert len(folder.manifest.metrics["member_weights"]["label"]) == 3


def test_a_size_that_the_backbone_cannot_take_is_named(tmp_path):
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
    fixed = transformers.ViTModel(transformers.ViTConfig(**shape))
    with pytest.raises(InputError, match="tiny does not run on images of 8 pixels"):
        trained(samples.picture_set(), settings(fixed, tmp_path, size=8))
