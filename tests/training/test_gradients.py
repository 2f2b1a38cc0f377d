import numpy as np
import pytest
import torch

from npga.errors import InputError
from npga.inputs.sources import Columns, from_arrays
from npga.inputs.spec import ImageSpec
from npga.training.data.loading import load_dataset
from npga.training.encoders.gradients import Gradients
from tests import samples
from tests.recipes import CONV, trained

RULE = Gradients(ImageSpec(height=20, width=20, channels=3, source_size=(20, 20)))


def described(images):
    return RULE.describe(RULE(torch.tensor(images.copy())))


@pytest.mark.parametrize(
    ("across", "down", "strongest"), [(1, 0, 0), (1, 1, 2), (0, 1, 4), (-1, 1, 6)]
)
def test_a_slope_votes_for_its_own_orientation(across, down, strongest):
    y, x = np.mgrid[:20, :20]
    slope = (100 + 3 * (across * x + down * y)).astype(np.uint8)
    assert described(slope[None, ..., None].repeat(3, axis=3))[0, :, 3, 3].argmax() == strongest


def test_polarity_and_the_order_of_colours_do_not_count():
    images = samples.pictures(3)[0]
    torch.testing.assert_close(
        described(255 - images[..., ::-1]), described(images), atol=1e-3, rtol=0
    )


def test_auto_takes_gradients_where_each_of_a_few_objects_has_its_own_colours():
    random, (images, values) = np.random.default_rng(0), samples.pictures(144)
    ink, toy = (images[..., :1] > 50), np.arange(144) % 9
    paper = random.integers(0, 256, (9, 1, 1, 3))[toy]
    painted = np.where(ink, (paper + 128) % 256, paper).astype(np.uint8)
    columns = Columns(label="label", group="toy")
    data = load_dataset(
        from_arrays("toys", painted, {"label": values["label"], "toy": toy}, columns), columns
    )
    result = trained(data, {"steps": 5, "units": 32, "channels": [16]}, search=True, folds=2)
    assert result.recipe.normalisation == "gradients"
    assert result.chosen.label.error < 0.1 < result.baseline.label.error


def test_asking_for_gradients_rules_out_the_conv_encoder():
    data, gradients = samples.picture_set(60), {"normalisation": "gradients", "steps": 2}
    assert trained(data, gradients).recipe.encoder == "dense"
    with pytest.raises(InputError, match="for the dense and linear encoders"):
        trained(data, CONV | gradients)


def test_with_few_labels_gradients_hold_a_tie_and_give_way_where_only_colour_tells():
    def chosen(data):
        quick = {"steps": 20, "units": 32, "channels": [16]}
        return trained(data, quick, search=True, folds=5, refit=None)

    random, label = np.random.default_rng(0), np.arange(30) % 3
    tinted = random.integers(0, 200, (30, 12, 12, 3)) + 50 * np.eye(3)[label, None, None]
    colours = from_arrays("tints", tinted.astype(np.uint8), {"label": label}, Columns())
    assert chosen(load_dataset(colours, Columns())).chosen.label.error == 0
    assert chosen(samples.picture_set(60)).recipe.normalisation == "gradients"
