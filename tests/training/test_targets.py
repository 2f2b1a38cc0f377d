import numpy as np
import pytest
import torch

from npga.inputs.spec import RowSpec, Target
from npga.runtime.sessions import open_session
from npga.training.graph import Graph
from npga.training.targets.angle import Angle
from npga.training.targets.number import Number
from tests import samples
from tests.recipes import fitted, loaded


def served(observed, raw):
    graph = Graph(RowSpec.unnamed(raw.shape[1]))
    graph.named(observed.emit(graph, "x"), "y", None)
    return open_session(graph.serialise()).run(None, {"x": raw.numpy()})[0]


@pytest.mark.parametrize("length", [1e-6, 1, 1e6])
def test_the_graph_gives_back_any_angle(length):
    hours = Angle(Target(name="t", kind="periodic", period=24), np.linspace(-24, 48, 14_401))
    found = served(hours, length * hours.wanted(hours.values))
    assert hours.target.distance(found, hours.values).max() < 2e-5
    assert 0 <= found.min() < found.max() < 24
    assert served(hours, torch.zeros(1, 2)) == 0


def test_a_number_with_a_large_offset_keeps_its_detail_until_the_last_rounding():
    times = Number(Target(name="t", kind="continuous"), 1.7e9 + np.arange(0, 10_000, 7))
    wanted = times.wanted(times.values)
    np.testing.assert_allclose(times.decode(wanted), times.values, atol=1e-2, rtol=0)
    assert times.gap(served(times, wanted), wanted) < 1e-6


def test_one_odd_cell_cannot_blow_up_a_number_with_a_long_tail():
    x = np.random.default_rng(0).normal(size=(300, 2))
    prices = 1000 * np.exp(x[:, 0])
    model = loaded(fitted(samples.table(x, prices), {"encoder": "linear"}))
    usual, odd = (answer["label"] for answer in model.classify([[1, 0], [500, 0]]))
    assert (usual, odd) == pytest.approx((1000 * np.e, 2 * prices.max()), rel=0.02)


def test_a_few_mistyped_rows_do_not_spoil_a_number():
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 3))
    values = x.sum(axis=1) + 0.05 * random.normal(size=500)
    x[::50, 0] *= 10
    model = loaded(fitted(samples.table(x, values), {"encoder": "linear"}))
    assert model.classify([[2, 1, 0]])[0]["label"] == pytest.approx(3, abs=0.2)
