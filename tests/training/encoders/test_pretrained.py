from unittest.mock import patch

import numpy as np
import onnx
import pytest
import torch

import npga
from npga.errors import InputError, NotFoundError
from npga.inputs.spec import ImageSpec
from npga.store.versions import Store
from npga.training.backbones.distilled import taught_backbone
from npga.training.backbones.frozen import Backbone
from npga.training.backbones.published import backbone_for
from npga.training.config import Recipe, read_config
from npga.training.data.dataset import Dataset
from npga.training.export.folder import export
from npga.training.graph import Graph
from npga.training.pipeline import train
from npga.training.run.checkpoints import Checkpoints
from npga.training.run.context import Context
from tests import samples
from tests.backbones import resnet, saved, transformers, trunk, vit
from tests.processes import succeed
from tests.recipes import CONV, QUICK_TOML, fitted, loaded, trained


@pytest.fixture(scope="module")
def partner(tmp_path_factory):
    name = saved(resnet(), tmp_path_factory.mktemp("backbones") / "tiny")
    return {"backbone": name, "depth": 2, "size": 32, "units": 96, "steps": 60}


def test_a_backbone_from_a_folder_is_exported_with_its_npga_as_one_graph(tmp_path, images):
    name = saved(vit().half(), tmp_path / "tiny")  # As many are published.
    recipe = {"encoder": "pretrained", "backbone": name, "size": 42, "steps": 60}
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


def test_depth_keeps_the_early_stages_and_a_backbone_resizes_what_it_is_given(partner, images):
    spec = samples.picture_set().spec
    whole, cut = (trunk(partner["backbone"], depth) for depth in (None, 2))
    enlarged = torch.nn.functional.interpolate(
        torch.tensor(images).movedim(3, 1).float(), 32, mode="bicubic"
    )
    stages = whole.model((enlarged / 255 - 0.5) / 0.25, output_hidden_states=True).hidden_states
    np.testing.assert_allclose(
        Backbone(cut, spec).features(images), stages[2].mean(dim=(2, 3)).detach(), atol=1e-4
    )


def test_a_transformer_that_is_cut_short_gives_only_the_mean_of_its_patches(tmp_path):
    name, planes = saved(vit(), tmp_path), torch.randn(2, 3, 32, 32)
    whole, cut = trunk(name, None)(planes), trunk(name, 1)(planes)
    torch.testing.assert_close(cut, whole[:, 32:])


def test_with_a_crop_a_frozen_backbone_reads_only_the_central_window(partner, tmp_path):
    data = samples.picture_set()
    recipe = partner | {"encoder": "pretrained", "crop": 0.5, "steps": 10}
    Store(tmp_path).publish("m", fitted(data, recipe).files)
    model = npga.load(tmp_path / "m")
    x = data.samples(model.spec)[:1]
    framed, dimmed = np.zeros_like(x), x.copy()
    framed[:, 8:24, 8:24] = x[:, 8:24, 8:24]
    dimmed[:, 8:24, 8:24] //= 2
    np.testing.assert_array_equal(model.encode(framed), model.encode(x))
    assert not np.allclose(model.encode(dimmed), model.encode(x), atol=1e-3)


def test_a_frozen_backbone_can_read_one_view_of_a_pair(partner, tmp_path):
    data = samples.picture_set(views=2)
    recipe = partner | {"encoder": "pretrained", "view": data.spec.views[1], "steps": 10}
    Store(tmp_path).publish("m", fitted(data, recipe).files)
    model = npga.load(tmp_path / "m")
    x = data.samples(model.spec)[:3]
    without_first, without_second = (
        x * np.uint8(kept)[:, None, None, None] for kept in ([0, 1], [1, 0])
    )
    np.testing.assert_array_equal(model.encode(without_first), model.encode(x))
    assert not np.allclose(model.encode(without_second), model.encode(x), atol=1e-3)


@pytest.mark.parametrize(
    ("encoder", "cause"),
    [("pretrained", "'top' is not one of image"), ("finetuned", "for the encoder pretrained")],
)
def test_a_view_that_cannot_be_read_fails_before_any_training(partner, monkeypatch, encoder, cause):
    monkeypatch.delattr("npga.training.selection.validation.fit_fold")
    wrong = partner | {"encoder": encoder, "view": "top"}
    with pytest.raises(InputError, match=cause):
        trained(samples.picture_set(), CONV, partners=[wrong])


def test_a_depth_that_the_backbone_cannot_have_is_named(partner, tmp_path):
    with pytest.raises(InputError, match="depth is 4, but tiny has 3"):
        trunk(partner["backbone"], 4)
    shape = transformers.ConvNextConfig(hidden_sizes=[8, 16], depths=[1, 1], num_stages=2)
    with pytest.raises(InputError, match="does not run without its last stages"):
        trunk(saved(transformers.ConvNextModel(shape), tmp_path), 1)


@pytest.mark.parametrize("views", [1, 2])
def test_a_partner_adds_its_units_to_each_part_and_its_say_to_the_readouts(
    partner, tmp_path, views
):
    data = samples.picture_set(views=views)
    result = trained(data, CONV, partners=[partner])
    Store(tmp_path).publish("m", export(result).files)
    model, x = npga.load(tmp_path / "m"), data.samples(data.spec)[:30]
    assert model.spec == data.spec
    assert model.manifest.parts == {"label": (0, 64), "gain": (64, 128)}
    own, theirs = (member.encoder.encode_served(x) for member in result.members)
    for part, pieces in {
        "label": [own[:, :16], theirs[:, :48]],
        "gain": [own[:, 16:], theirs[:, 48:]],
    }.items():
        np.testing.assert_allclose(model.encode(x, part=part), torch.cat(pieces, 1), atol=1e-3)
    a, b = model.manifest.metrics["member_weights"]["gain"]
    gain = a * result.main.readouts[1](own) + b * result.members[1].readouts[1](theirs)
    np.testing.assert_allclose(
        [p["factors"]["gain"] for p in model.classify(x)], data.factors[0].decode(gain), atol=1e-3
    )
    assert [p["label"] for p in model.classify(x)] == list(samples.pictures(240)[1]["label"][:30])
    assert model.manifest.config["partners"][0]["backbone"] == "tiny"
    report = (tmp_path / "m/1/report.html").read_text()
    assert "A partner, on tiny" in report
    assert partner["backbone"] not in report + model.manifest.model_dump_json()


def test_a_partner_with_the_main_recipe_resumes_from_its_own_checkpoints(
    partner, tmp_path, monkeypatch
):
    monkeypatch.setattr("npga.training.run.checkpoints.INTERVAL", 0)
    recipe = partner | {"encoder": "pretrained", "depth": 1, "steps": 10}
    settings = {
        "search": False,
        "folds": 1,
        "recipe": recipe,
        "partners": [recipe | {"depth": 2}, recipe | {"depth": 3}],
    }
    data, config = samples.picture_set(60), read_config(changes=settings)
    first, resumed = (
        train(Context(data, checkpoints=Checkpoints(tmp_path, resume)), config)
        for resume in (False, True)
    )
    for before, after in zip(first.members, resumed.members, strict=True):
        assert torch.equal(before.final.codes, after.final.codes)


def test_auto_leaves_a_partner_the_pixels_that_a_dense_encoder_would_drop(partner):
    quick = {
        "steps": 5,
        "units": 32,
    }
    result = trained(
        samples.picture_set(30, side=48), quick, search=True, partners=[partner | quick]
    )
    assert (result.main.recipe.encoder, result.members[1].spec.height) == ("conv", 48)


def test_the_command_line_names_a_partner(partner, tmp_path):
    (tmp_path / "quick.toml").write_text(QUICK_TOML)
    options = ["--config", tmp_path / "quick.toml", "--partner", partner["backbone"]]
    succeed(
        "train", samples.write_folder(tmp_path / "toys", 30), *options, "--models", tmp_path / "m"
    )
    assert npga.load(tmp_path / "m/toys").manifest.units == 32 + 256


def test_a_partner_that_cannot_be_loaded_fails_before_any_training(tmp_path, monkeypatch):
    monkeypatch.delattr("npga.training.selection.validation.fit_fold")
    with pytest.raises(NotFoundError, match="cannot be loaded"):
        trained(samples.picture_set(), CONV, partners=[{"backbone": str(tmp_path)}])


def test_a_backbone_with_no_encoder_is_used_frozen(partner):
    recipe = fitted(samples.picture_set(60), partner).manifest.config["recipe"]
    assert (recipe["encoder"], recipe["backbone"]) == ("pretrained", "tiny")


def test_a_named_backbone_gets_the_closed_form(partner):
    model = trained(
        samples.picture_set(60), {"backbone": partner["backbone"], "size": 32}, search=True
    )
    assert [name for name, _, _ in model.main.record[1:]] == ["pretrained, steps = 0"]


@pytest.mark.parametrize(
    ("written", "wanted"), [("finetuned", "finetuned"), ("conv", "pretrained")]
)
def test_the_commands_backbone_keeps_an_encoder_that_can_use_it(partner, tmp_path, written, wanted):
    (config := tmp_path / "quick.toml").write_text(f'{QUICK_TOML}size = 16\nencoder = "{written}"')
    pictures = samples.write_folder(tmp_path / "pictures", 30)
    options = ["--config", config, "--backbone", partner["backbone"], "--models", tmp_path / "m"]
    assert f"{wanted} encoder on tiny" in succeed("train", pictures, *options).stderr


@pytest.mark.parametrize(("steps", "wanted"), [(None, [2, 6]), (3, [3, 3])])
def test_each_member_rehearses_the_same_share_of_its_own_steps(partner, steps, wanted):
    settings = {"refit": True, "rehearsal": steps, "rehearsal_share": 0.1, "partners": [partner]}
    result = trained(samples.picture_set(60), CONV | {"steps": 20}, **settings)
    assert [member.validation.steps for member in result.members] == wanted
    assert [member.recipe.steps for member in result.members] == [20, 60]


def test_no_pair_of_a_backbones_int8_weights_can_saturate_16_bits(tmp_path):
    whole = trunk(saved(vit(num_hidden_layers=2), tmp_path), size=28, layers=1)
    graph = Graph(spec := ImageSpec(height=28, width=28, channels=3, source_size=(28, 28)))
    graph.named(Backbone(whole, spec).emit(graph, int8=True), "codes", whole.width)
    written = onnx.load_from_string(graph.serialise()).graph
    bodies = [written, *(each.g for node in written.node for each in node.attribute)]
    arrays = [onnx.numpy_helper.to_array(w) for body in bodies for w in body.initializer]
    weights = [a.astype(int) for a in arrays if a.dtype == np.int8 and a.ndim == 2]
    assert max(np.abs(w[::2] + w[1::2]).max() for w in weights) in (127, 128)


@pytest.fixture(scope="module")
def distilling(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbones")
    names = {"backbone": saved(resnet(), folder / "small"), "teacher": saved(vit(), folder / "big")}
    return names | {"encoder": "pretrained", "size": 32, "steps": 0}


def test_distilling_changes_a_copy_of_the_later_weights_as_the_seed_says(distilling):
    recipe, data = Recipe.model_validate(distilling), samples.picture_set(24)
    first, again, other = (taught_backbone(Context(data, seed), recipe) for seed in (0, 0, 1))
    assert first.stamp == again.stamp != other.stamp
    context = Context(data)
    learned, published = taught_backbone(context, recipe), backbone_for(context, recipe)
    same = list(map(torch.equal, learned.parameters(), published.parameters(), strict=True))
    assert (same[0], same[-1]) == (True, False)
    assert published.stamp != learned.stamp


def test_a_distilled_backbone_is_judged_only_on_rows_that_it_did_not_see(distilling):
    data, shown = samples.picture_set(60), []

    def some(self, spec, rows, usual=Dataset.some):
        shown.append(rows)
        return usual(self, spec, rows)

    with patch.object(Dataset, "some", some):
        ensemble = trained(data, distilling, folds=3)
    assert sorted([*shown[0], *ensemble.predictions[0].rows]) == list(range(60))
    model = loaded(export(ensemble))
    assert model.manifest.config["recipe"]["teacher"] == "big"
    resized = data.samples(model.spec)[:5]
    np.testing.assert_allclose(model.encode(resized), ensemble.encode(resized), atol=0.02)
