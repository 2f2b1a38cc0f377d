import numpy as np
import torch

from npga.training.method.posterior import Posterior, group_gains


def problem(count, seed=0):
    """The first group holds a curved boundary, and the second is noise."""
    x = torch.randn(count, 24, generator=torch.Generator().manual_seed(seed))
    return x, (x[:, :1] + x[:, 1:2] * x[:, 2:3]).sign()


def error(posterior):
    x, y = problem(2000, seed=1)
    return float((posterior(x).sign() != y).float().mean())


def test_the_group_that_explains_the_targets_weighs_most():
    gains = group_gains(*problem(400), [4, 20])
    assert gains[0] > 5 * gains[-1]
    np.testing.assert_allclose(gains.square().sum(), 1, rtol=1e-4)


def test_rows_beyond_the_anchors_still_count():
    chunks = list(zip(*(each.split(150) for each in problem(1500)), strict=True))
    few, many = (Posterior.solve(some, [4, 20], slice(1)) for some in (chunks[:1], chunks))
    assert len(many.anchors) == 150
    assert error(many) < 0.8 * error(few)
