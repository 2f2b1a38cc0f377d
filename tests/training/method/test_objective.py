import numpy as np
import pytest
import torch

from npga.errors import InputError
from npga.inputs.spec import RowSpec, Target
from npga.training.config import Recipe
from npga.training.data.dataset import Dataset
from npga.training.guidance import GPGuidance
from npga.training.method.objective import Network, divide_code
from npga.training.preprocessing.augment import augment, corrupt
from npga.training.preprocessing.normalisation import Sample
from npga.training.run.context import Context
from npga.training.targets.angle import Angle
from npga.training.targets.classes import Classes

LN2 = float(np.log(2))
TARGETS = [
    Target(name="kind", classes=("a", "b")),
    Target(name="turn", kind="periodic", period=360),
    Target(name="lamp", classes=("l", "r")),
]


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def network(x, values, recipe):
    kinds = (Classes, Angle, Classes)
    label, *factors = (
        k(t, v.double().numpy()) for k, t, v in zip(kinds, TARGETS, values.T, strict=False)
    )
    data = Dataset(RowSpec.unnamed(x.shape[1]), None, label, tuple(factors))
    return Network(Context(data), recipe, Sample(data.spec, x, values[:, 0], 2))


def test_the_loss_is_the_papers_blend_of_its_terms():
    x, count = torch.randn(16, 5, generator=generator()), torch.arange(16)
    values = torch.stack([count % 2, count * 20, count // 8], dim=1).float()
    recipe = Recipe(encoder="linear", units=8, alpha=0.3, beta=0.8, heads={"lamp": {"weight": 2}})
    npga = network(x, values, recipe)
    y = npga.encoder.prepare(x)
    codes = y @ npga.encoder.weight.T
    auto, guidance = (codes @ npga.encoder.weight - y).square().sum() / 5, 0
    # The parametric maps start at zero: a coin's cross-entropy, or half a unit variance, a row.
    for (i, head), weight, at_zero in zip(
        npga.heads.items(), (1, 0.1, 2), (LN2, 0.5, LN2), strict=True
    ):
        part, target = codes[:, head.part], TARGETS[i]
        gp = GPGuidance(part.shape[1], classes=len(target.classes) or None, period=target.period)
        gp.projection = head.gp.projection
        guidance += weight * (0.2 * 16 * at_zero + 0.8 * gp(part, values[:, i]))
    expected = torch.stack([0.7 * auto, 0.3 * guidance])
    torch.testing.assert_close(npga(x, values, generator()), expected)


def test_units_are_noisy_in_training_and_plain_at_test():
    x = torch.zeros(20_000, 2)
    encoder = network(
        x, torch.arange(20_000.0)[:, None] % 2, Recipe(encoder="dense", units=1)
    ).encoder
    encoder.bias.data.fill_(6)
    assert (encoder(x) == 6).all()
    assert encoder(x, generator()).var().item() == pytest.approx(1 / (1 + np.exp(-6)), abs=0.03)


def test_corruption_masks_a_share_or_adds_noise():
    ones = torch.ones(200, 200)
    masked = corrupt(ones, Recipe(corruption="mask", corruption_level=0.2), generator())
    assert masked.unique().tolist() == [0, 1]
    assert masked.mean().item() == pytest.approx(0.8, abs=0.01)
    assert corrupt(ones, Recipe(corruption_level=0.05), generator()).std().item() == pytest.approx(
        0.05, abs=0.002
    )


def test_the_label_takes_half_of_the_code_unless_told_otherwise():
    assert divide_code(Recipe(units=128), TARGETS) == {
        "kind": slice(0, 64),
        "turn": slice(64, 96),
        "lamp": slice(96, 128),
    }
    assert divide_code(Recipe(units=9).changed({"factors": {"weight": 0}}), TARGETS) == {
        "kind": slice(0, 9)
    }
    with pytest.raises(InputError, match="too few"):
        divide_code(Recipe(units=2), TARGETS)
    with pytest.raises(InputError, match="'trun', which is not"):
        divide_code(Recipe(heads={"trun": {}}), TARGETS)


def test_an_angle_moves_with_its_image_and_other_factors_become_unknown():
    planes = torch.zeros(200, 1, 41, 41)
    planes[:, :, 19:22, 33:38] = 1  # A spot at 0 degrees.
    recipe = Recipe(rotate=180, flip=True, angle="turn")
    moved, values = augment(planes, torch.zeros(200, 3), TARGETS, recipe, generator())
    y, x = np.mgrid[20:-21:-1, -20:21]
    seen = np.degrees(
        np.arctan2(*((moved[:, 0].numpy() * axis).sum(axis=(1, 2)) for axis in (y, x)))
    )
    known = ~values[:, 1].isnan().numpy()
    assert TARGETS[1].distance(seen[known], values[known, 1].numpy()).max() < 3
    assert np.abs(seen[known]).max() > 90
    unchanged = (moved == planes).flatten(1).all(dim=1)
    assert unchanged[~values[:, 2].isnan()].all()
    assert 20 < (~values[:, 2].isnan()).sum() < 80
    assert (values[:, 0] == 0).all()
