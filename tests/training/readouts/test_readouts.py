import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from npga.training.readouts.calibration import fit_temperature
from npga.training.readouts.linear import CodeSpace


def codes(rows, width):
    """Correlated, with a mean variance of 1, which is the scale that the penalty refers to."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, width)) @ random.normal(size=(width, width)) + 3
    return torch.from_numpy(x / np.sqrt(x.var(axis=0).mean())).float()


@pytest.mark.parametrize(("rows", "width"), [(300, 10), (40, 100)])
def test_the_readouts_match_scikit_learn(rows, width):
    x = codes(rows, width)
    space, labels = CodeSpace(x), x[:, :3].argmax(dim=1)
    [logistic] = space.logistic(torch.eye(3)[labels], [0.01])
    theirs = LogisticRegression(alpha=0.01 * rows, tol=1e-8, max_iter=5000).fit(x, labels)
    np.testing.assert_allclose(logistic(x).softmax(dim=1), theirs.predict_proba(x), atol=0.02)

    known = torch.arange(rows) % 5 > 0
    values = torch.where(known, x[:, 0] ** 2, torch.nan)
    [ridge] = space.ridge(values[:, None], [0.1])
    expected = Ridge(alpha=0.1 * int(known.sum())).fit(x[known], values[known]).predict(x)
    np.testing.assert_allclose(ridge(x)[:, 0], expected, atol=0.01)


def test_calibration_recovers_the_temperature_that_made_the_labels():
    generator = torch.Generator().manual_seed(0)
    logits = 5 * torch.randn(20_000, 4, generator=generator)
    labels = torch.multinomial((logits / 2.5).softmax(dim=1), 1, generator=generator)[:, 0]
    assert fit_temperature(logits, labels.numpy()) == pytest.approx(2.5, rel=0.05)
