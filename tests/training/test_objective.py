import numpy as np
import pytest
import torch

from npga.errors import InputError
from npga.inputs.spec import RowSpec, Target
from npga.training.augment import augment, corrupt
from npga.training.objective import Network, divide_code
from npga.training.recipe import Recipe

TARGETS = [
    Target(name="kind", classes=("a", "b")),
    Target(name="turn", kind="periodic", period=360),
    Target(name="lamp", classes=("l", "r")),
]


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def test_the_loss_is_the_papers_blend_of_its_terms():
    x = torch.randn(16, 5, generator=generator())
    values = torch.stack(
        [torch.arange(16) % 2, torch.arange(16) * 20, torch.arange(16) // 8], dim=1
    ).float()
    recipe = Recipe(encoder="linear", units=8, alpha=0.3, beta=0.8, heads={"lamp": {"weight": 2}})
    network = Network(recipe, RowSpec.unnamed(5), TARGETS, x, values[:, 0], generator())
    y = network.encoder.prepare(x)
    codes = y @ network.encoder.weight.T
    auto = (codes @ network.encoder.weight - y).square().sum() / 5
    guidance = sum(
        weight
        * (
            0.2 * head.parametric(codes[:, head.part], values[:, i])
            + 0.8 * head.gp(codes[:, head.part], values[:, i])
        )
        for (i, head), weight in zip(network.heads.items(), (1, 0.1, 2), strict=True)
    )
    torch.testing.assert_close(
        network(x, values, generator()), torch.stack([0.7 * auto, 0.3 * guidance])
    )


def test_units_are_noisy_in_training_and_plain_at_test():
    x = torch.zeros(20_000, 2)
    encoder = Network(
        Recipe(encoder="dense", units=1), RowSpec.unnamed(2), TARGETS[:1], x, x[:, 0], generator()
    ).encoder
    encoder.bias.data.fill_(6)
    assert (encoder(x) == 6).all()
    assert encoder(x, generator()).var().item() == pytest.approx(
        torch.tensor(6.0).sigmoid().item(), abs=0.03
    )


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
