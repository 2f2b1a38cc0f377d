import gc
from weakref import WeakSet

import numpy as np
import pytest
import torch
from PIL import Image

from npga.errors import InputError
from npga.inputs.sources import Columns, from_arrays
from npga.inputs.spec import ImageSpec
from npga.training.backbones.frozen import Backbone
from npga.training.backbones.oddity import Oddity
from npga.training.backbones.published import trunk_for
from npga.training.config import Config
from npga.training.data.loading import load_dataset
from npga.training.export.folder import export
from npga.training.export.plain import export_backbone
from npga.training.selection.plan import make_plan
from tests import samples
from tests.backbones import resnet, saved, transformers, trunk, vit
from tests.recipes import fitted, loaded, trained

SHAPE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SHAPE |= {"intermediate_size": 16, "image_size": 32, "patch_size": 8}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}


def token(output):
    return output.last_hidden_state[:, 0]


def pooled(output):
    return output.pooler_output.flatten(1)


FAMILIES = {
    "ViTMAE": (SHAPE | {"mask_ratio": 0.0}, "ViT", SQUARE, token),
    "Dinov2WithRegisters": (SHAPE, "Bit", CROPPED, pooled),
    "CLIPVision": (SHAPE, "CLIP", CROPPED, pooled),
    "SiglipVision": (SHAPE, "Siglip", SQUARE, pooled),
    "Swin": (
        {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4, "image_size": 32},
        "ViT",
        SQUARE,
        pooled,
    ),
    "MobileViT": (
        {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "image_size": 32},
        "MobileViT",
        CROPPED,
        pooled,
    ),
}


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    return saved(
        vit(num_hidden_layers=2, initializer_range=0.05),
        tmp_path_factory.mktemp("backbones") / "tiny",
    )


@pytest.fixture(scope="module")
def solved(dinov2):
    recipe = {"encoder": "pretrained", "backbone": dinov2, "size": 42, "steps": 0}
    return trained(samples.picture_set(), recipe)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_embedding_is_the_one_that_the_familys_own_library_gives(tmp_path, family):
    shape, preprocessor, sizes, own = FAMILIES[family]
    transformers.set_seed(0)
    config = getattr(transformers, f"{family}Config")(**shape)
    model = getattr(transformers, f"{family}Model")(config).eval()
    processor = getattr(transformers, f"{preprocessor}ImageProcessor")(**sizes)
    for part in (model, processor):
        part.save_pretrained(tmp_path)
    images = samples.pictures(3, side=32)[0]
    with torch.no_grad():
        wanted = own(model(**processor(list(map(Image.fromarray, images)), return_tensors="pt")))
    spec = ImageSpec(height=32, width=32, channels=3, source_size=(32, 32))
    backbone = Backbone(trunk(str(tmp_path), layers=2), spec)
    found = backbone.features(images)[:, backbone.embedding]
    np.testing.assert_allclose(found, wanted, atol=2e-3 * float(wanted.abs().max()))


def test_the_closed_form_has_a_part_as_wide_as_each_target(solved):
    assert solved.parts == {"label": slice(0, 3), "gain": slice(3, 4), "content": slice(4, 388)}


def test_in_int8_a_code_does_not_depend_on_its_batch(solved, images):
    folder = export(solved)
    assert 0 < folder.manifest.int8.whole.mean < 0.06
    model = loaded(folder, "int8")
    np.testing.assert_allclose(model.encode(images)[3:4], model.encode(images[3:4]), atol=1e-4)
    labels = [answer["label"] for answer in model.classify(images)]
    assert labels == list(samples.pictures(12)[1]["label"])


def test_an_int8_graph_that_fails_its_check_gives_way_to_a_finer_one(solved, monkeypatch):
    quick = export(solved).manifest.int8.whole.mean
    monkeypatch.setattr("npga.training.export.coarse.MEAN_DISTANCE", 0.99 * quick)
    folder = fitted(samples.picture_set(), solved.config.recipe)
    assert folder.manifest.int8.passed
    assert loaded(folder).precision == "int8"


def test_features_are_kept_for_the_next_run(solved, dinov2, monkeypatch):
    monkeypatch.setattr(Backbone, "served", lambda *_: None)
    again = trained(samples.picture_set(), solved.config.recipe | {"backbone": dinov2})
    assert torch.equal(again.main.final.codes, solved.main.final.codes)


def test_kept_features_stay_within_their_limit(dinov2, tmp_path, monkeypatch):
    monkeypatch.setenv("NPGA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("npga.training.backbones.features.KEPT_BYTES", 0)
    recipe = {"encoder": "pretrained", "backbone": dinov2, "size": 28, "steps": 0}
    trained(samples.picture_set(30), recipe)
    monkeypatch.setattr(Backbone, "served", lambda *_: None)
    with pytest.raises(TypeError, match="not callable"):
        trained(samples.picture_set(30), recipe)


def test_max_ms_takes_the_dearest_rung_that_fits(dinov2, monkeypatch):
    cost = "npga.training.selection.cost._untrained_ms"
    monkeypatch.setattr(cost, lambda _, recipe: (recipe.size or 224) / 10)
    data, recipe = samples.picture_set(30), {"encoder": "pretrained", "backbone": dinov2}
    assert trained(data, recipe, search=True, max_ms=17).main.spec.height == 168
    with pytest.raises(InputError, match=r"cheapest recipe .* costs 12\.8 ms"):
        trained(data, recipe, search=True, max_ms=1)


def test_a_backbone_that_max_ms_refuses_is_freed(dinov2, monkeypatch):
    alive = WeakSet()

    def cost(context, recipe):
        alive.add(trunk_for(context, recipe))
        return (recipe.size or 224) / 10

    monkeypatch.setattr("npga.training.selection.cost._untrained_ms", cost)
    recipe = {"encoder": "pretrained", "backbone": dinov2}
    ensemble = trained(samples.picture_set(30), recipe, search=True, max_ms=17)
    gc.collect()
    assert [each.side for each in alive] == [ensemble.main.spec.height]


def test_max_ms_is_measured_for_encoders_trained_from_scratch():
    with pytest.raises(InputError, match="--max-ms 1e-06 is too little"):
        trained(samples.picture_set(30), {}, search=True, max_ms=1e-6)


def test_with_no_hub_and_no_copy_auto_goes_on_and_says_so():
    folder = fitted(samples.picture_set(30, side=8), {"steps": 0, "units": 8}, search=True)
    [note] = folder.manifest.metrics["notes"]
    assert "'facebook/dinov2-small' cannot be loaded" in note
    assert b"cannot be loaded" in folder.files["report.html"]


def test_a_plain_backbone_gives_codes_and_nothing_else(dinov2, images):
    model = loaded(export_backbone(dinov2))
    assert model.encode(list(map(Image.fromarray, images))).shape == (12, 32)
    with pytest.raises(InputError, match="gives only codes"):
        model.classify(images)


def test_a_dear_backbone_races_on_a_sample_of_every_fold_and_then_reads_all(dinov2, monkeypatch):
    monkeypatch.setattr("npga.training.selection.plan._row_seconds", lambda *_: 10)
    recipe = {"encoder": "pretrained", "backbone": dinov2, "size": 28, "steps": 0}
    member = trained(samples.picture_set(400), recipe, folds=5).main
    sampled = make_plan(member.context.data, Config(folds=5)).screening(
        member.context, member.recipe
    )
    assert len(sampled) == 5
    assert 150 <= len(sampled[0].rows) <= 200
    assert len(member.validation.label.rows) == len(member.final.rows.train) == 400


def tiles(count):
    shades = np.random.default_rng(0).integers(60, 200, (count, 4, 4, 1), np.uint8)
    return shades.repeat(14, axis=1).repeat(14, axis=2).repeat(3, axis=3)


@pytest.mark.parametrize("build", [vit, resnet])
def test_each_view_has_the_oddity_in_the_graph_that_it_has_in_torch(build, tmp_path):
    pairs = tiles(24).reshape(12, 2, 56, 56, 3)
    spec = ImageSpec(height=56, width=56, channels=3, source_size=(56, 56), views=("a", "b"))
    usual = [pairs[3:8], pairs[8:]]
    backbone = Backbone(trunk(saved(build(), tmp_path), size=56, layers=2), spec, usual=usual)
    expected = backbone.features(pairs[:3])
    np.testing.assert_allclose(backbone.served(int8=False)(pairs[:3]), expected, atol=2e-3)
    assert backbone.oddities.tolist() == [[0, 1], [backbone.width // 2, backbone.width // 2 + 1]]


def test_one_patch_that_breaks_the_usual_correlations_shows():
    patches = torch.randn(40, 256, 16, generator=torch.Generator().manual_seed(0))
    patches[:, :, 8:] = patches[:, :, :8]
    patches[-1, 0, :8], patches[-1, 0, 8:] = 1.2, -1.2
    assert Oddity([patches[:20]])(patches[20:]).argmax() == 19


def test_with_one_class_the_patches_count_and_novelty_is_still_a_rank(dinov2):
    train, sound = np.split(tiles(400), [200])
    columns = Columns(unlabelled="one-class")
    data = load_dataset(from_arrays("tiles", train, {}, columns), columns)
    recipe = {"encoder": "pretrained", "backbone": dinov2, "size": 56, "steps": 0}
    ensemble = trained(data, recipe, folds=5)
    assert ensemble.novelty.distance.oddity_power > 0.5
    found = [answer["novelty"] for answer in loaded(export(ensemble)).classify(sound)]
    np.testing.assert_allclose(np.quantile(found, [0.2, 0.5, 0.9]), [0.2, 0.5, 0.9], atol=0.12)
