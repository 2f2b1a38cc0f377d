import json

import numpy as np
import orjson
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from npga_service.protocols.native.shares import named_shares, rounded

CLASSES = ('"quoted"', "%s", "é\0", "a longer name")


def check(probabilities):
    rows = json.loads(orjson.dumps(named_shares(CLASSES, probabilities)))
    assert [tuple(row) for row in rows] == [CLASSES] * len(probabilities)
    found = [list(row.values()) for row in rows]
    assert (np.float32(found) == probabilities).all()
    assert found == [list(map(rounded, row)) for row in probabilities.tolist()]


@given(arrays(np.float32, (3, 4), elements=st.floats(0, 1, width=32)))
def test_any_probability_comes_back_as_the_same_float32(probabilities):
    check(probabilities)


def test_so_do_the_powers_of_ten_and_their_neighbours():
    powers = (10.0 ** -np.arange(46)).astype(np.float32)
    below, above = (np.nextafter(powers, np.float32(side)) for side in (0, 2))
    check(np.stack([below, powers, above, 0 * powers], axis=1))
