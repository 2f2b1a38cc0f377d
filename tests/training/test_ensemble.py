from dataclasses import replace

import numpy as np
import pytest
import torch

from npga.inputs.spec import Target
from npga.training.ensemble import blend
from npga.training.selection.scores import Predictions
from npga.training.targets.classes import Classes
from npga.training.targets.number import Number

ROWS = np.arange(20_000)
LABEL = Classes.from_text("y", ["a", "b"] * 10_000)


def witness(seed, rows=ROWS, noise=1):
    """The exact posterior from one noisy look at a class that is +1 or -1."""
    look = 2.0 * (rows % 2) - 1 + np.random.default_rng(seed).normal(0, noise, len(rows))
    look /= noise**2
    return Predictions(LABEL, rows, torch.tensor(np.stack([-look, look], 1)).float())


def test_independent_evidence_adds_up_and_repeated_evidence_counts_once():
    shares, blended = blend([witness(0), witness(1, ROWS[::-1].copy()[:15_000])])
    assert shares == pytest.approx([1, 1], abs=0.05)
    assert blended.error == pytest.approx(0.079, abs=0.01)  # Phi(-sqrt 2); one alone has 0.159.
    assert blend([witness(0), witness(0)])[0] == pytest.approx([0.5, 0.5], abs=0.03)


def test_a_lone_member_keeps_its_own_calibration():
    lone = witness(0)
    shares, blended = blend([lone])
    assert shares == [1]
    assert blended is lone


def test_a_far_weaker_member_does_not_spoil_the_other():
    sure = witness(0, noise=0.4)
    guessing = replace(sure, raw=witness(1).raw.flip(1))
    shares, blended = blend([guessing, sure])
    assert shares[0] == 0
    assert blended.error == sure.error


@pytest.mark.parametrize(
    ("spreads", "margin", "wanted"),
    [
        ((1, 1.2), 0.1, [0.5, 0.5]),
        ((1, 2), 0.1, [0.75, 0.25]),
        ((1, 2), 0.25, [0.5, 0.5]),
        ((1, 3), 0.25, [1, 0]),
    ],
)
def test_numbers_count_equally_unless_one_is_clearly_better(spreads, margin, wanted):
    truth, *noise = np.random.default_rng(0).normal(size=(3, len(ROWS)))
    size = Number(Target(name="size", kind="continuous"), truth)
    members = [
        Predictions(size, ROWS, size.wanted(truth + spread * errors))
        for spread, errors in zip(spreads, noise, strict=True)
    ]
    shares, blended = blend(members, margin)
    assert shares == wanted
    assert blended.loss == pytest.approx(np.hypot(*np.multiply(wanted, spreads)), rel=0.05)
