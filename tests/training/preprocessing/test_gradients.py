import numpy as np
import pytest
import torch

from npga.inputs.spec import ImageSpec
from npga.training.preprocessing.gradients import Gradients
from npga.training.preprocessing.normalisation import Sample
from tests import samples

SPEC = ImageSpec(height=20, width=20, channels=3, source_size=(20, 20))
RULE = Gradients(Sample(SPEC, None, None, 0))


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
