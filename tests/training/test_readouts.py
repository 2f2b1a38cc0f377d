import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from npga.inputs.spec import Target
from npga.training.old_readouts import CodeSpace
from npga.training.validation import fit_temperature


def codes(rows, width):
    """Correlated, with a mean variance of 1, which is the scale that the penalty refers to."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, width)) @ random.normal(size=(width, width)) + 3
    return (x / np.sqrt(x.var(axis=0).mean())).astype(np.float32)


@pytest.mark.parametrize(("rows", "width"), [(300, 10), (40, 100)])
def test_the_readouts_match_scikit_learn(rows, width):
    x = codes(rows, width)
    space, labels = CodeSpace(torch.from_numpy(x)), x[:, :3].argmax(axis=1).astype(float)
    [logistic] = space.fit(Target(name="y", classes=("a", "b", "c")), labels, [0.01])
    theirs = LogisticRegression(C=1 / (0.01 * rows), tol=1e-8, max_iter=5000).fit(x, labels)
    np.testing.assert_allclose(
        logistic(torch.from_numpy(x)).softmax(dim=1), theirs.predict_proba(x), atol=0.02
    )

    values = np.where(np.arange(rows) % 5, x[:, 0] ** 2, np.nan)
    known = ~np.isnan(values)
    [ridge] = space.fit(Target(name="y", kind="continuous"), values, [0.1])
    expected = Ridge(alpha=0.1 * known.sum()).fit(x[known], values[known]).predict(x)
    np.testing.assert_allclose(ridge(torch.from_numpy(x))[:, 0], expected, atol=0.01)


def test_calibration_recovers_the_temperature_that_made_the_labels():
    generator = torch.Generator().manual_seed(0)
    logits = 5 * torch.randn(20_000, 4, generator=generator)
    labels = torch.multinomial((logits / 2.5).softmax(dim=1), 1, generator=generator)[:, 0]
    assert fit_temperature(logits, labels.numpy()) == pytest.approx(2.5, rel=0.05)
