import numpy as np
import pytest
import torch

from npga.inputs.spec import Target
from npga.training.ensemble import blend
from npga.training.validation import Predictions

LABEL, SIZE = Target(name="y", classes=("a", "b")), Target(name="size", kind="continuous")
ROWS = np.arange(20_000)


def witness(seed, rows=ROWS):
    """The exact posterior from one noisy look at a class that is +1 or -1."""
    look = 2.0 * (rows % 2) - 1 + np.random.default_rng(seed).normal(size=len(rows))
    return Predictions(LABEL, rows, rows % 2, torch.tensor(np.stack([-look, look], 1)).softmax(1))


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


def test_numbers_count_by_the_inverse_of_their_squared_error():
    truth, *noise = np.random.default_rng(0).normal(size=(3, len(ROWS)))
    members = [
        Predictions(SIZE, ROWS, truth, torch.tensor(truth + spread * errors).float()[:, None])
        for spread, errors in zip((1, 2), noise, strict=True)
    ]
    shares, blended = blend(members)
    assert shares == pytest.approx([0.8, 0.2], abs=0.01)
    assert blended.loss == pytest.approx(0.8, abs=0.03)
