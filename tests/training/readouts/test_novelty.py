import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from npga.errors import InputError
from npga.inputs.sources import Columns, from_arrays
from npga.inputs.spec import RowSpec
from npga.runtime.sessions import open_session
from npga.training.data.loading import load_dataset
from npga.training.graph import Graph
from npga.training.readouts.description import Description, Oddities
from npga.training.readouts.novelty import Distance
from tests import samples
from tests.recipes import CONV, fitted, loaded, trained

LINEAR = {"encoder": "linear"}


def clusters(count, seed):
    labels = np.arange(count) % 2
    noise = np.random.default_rng(seed).normal(size=(count, 5))
    return (noise + 6 * labels[:, None]) * [1, 10, 100, 0.1, 1], labels


@pytest.fixture(scope="module")
def table_model():
    return loaded(fitted(samples.table(*clusters(1000, 0)), LINEAR, folds=5))


def novelties(model, x):
    return np.array([answer["novelty"] for answer in model.classify(x)])


def test_novelty_is_a_rank_among_samples_like_those_of_training(table_model):
    found = novelties(table_model, clusters(4000, 1)[0])
    shares = np.array([0.1, 0.5, 0.9, 0.95])
    np.testing.assert_allclose(np.quantile(found, shares), shares, atol=0.04)


def test_far_from_the_data_probabilities_fall_toward_the_shares(table_model):
    near, far, huge = table_model.classify([[6, 60, 600, 0.6, 6], [60, 0, 0, 0, 0], [1e25] * 5])
    assert (near["known"], far["known"], huge["known"]) == (True, False, False)
    assert near["probability"] > 0.99
    assert max(far["probability"], huge["probability"]) < 0.5 + 0.3


def test_a_tight_class_reaches_less_far_than_a_loose_one():
    labels = np.arange(600) % 2
    spreads = np.where(labels, 2.0, 0.5)[:, None]
    x = np.random.default_rng(0).normal(size=(600, 4)) * spreads + 20 * labels[:, None]
    model = loaded(fitted(samples.table(x, labels), LINEAR, folds=5))
    by_tight, by_loose = model.classify([[3.5, -3.5, 0, 0], [23.5, 16.5, 20, 20]])
    assert (by_tight["known"], by_loose["known"]) == (False, True)


def test_the_caller_can_move_the_threshold(table_model):
    x = clusters(50, 2)[0]
    known = [answer["known"] for answer in table_model.classify(x, novelty=0.5)]
    assert known == list(novelties(table_model, x) <= 0.5)
    with pytest.raises(InputError, match="from 0 to 1"):
        table_model.classify(x, novelty=95)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_noise_and_blank_frames_are_not_known(precision):
    model = loaded(fitted(samples.picture_set(), CONV), precision)
    noise = np.random.default_rng(0).integers(0, 256, (5, 20, 20, 3))
    blanks = np.array([0, 30, 128, 255])[:, None, None, None] + 0 * noise[0]
    answers = model.classify(np.concatenate([noise, blanks]).astype(np.uint8))
    assert not any(answer["known"] for answer in answers)
    assert max(answer["probability"] for answer in answers) < 1 / 3 + 0.3
    assert np.mean([a["known"] for a in model.classify(samples.pictures(200, seed=5)[0])]) > 0.88


def test_a_rare_class_that_looks_odd_keeps_its_label():
    random, labels = np.random.default_rng(0), (np.arange(2000) % 50 == 0).astype(int)
    x = random.normal(size=(2000, 4)) * (1 + 9 * labels[:, None])
    x[:, 0] = np.abs(x[:, 0]) + 10 * labels
    model = loaded(fitted(samples.table(x, labels), LINEAR, folds=5))
    assert np.mean([answer["label"] == "1" for answer in model.classify(x[labels == 1])]) > 0.9


def test_one_class_gives_novelty_and_no_label():
    x, labels = clusters(600, 0)
    source = from_arrays("usual", x[labels == 0], {"label": ["fine"] * 300}, Columns())
    model = loaded(fitted(load_dataset(source, Columns(unlabelled="one-class")), {}, search=True))
    usual, odd = model.classify(np.array([[0] * 5, x[1]]))
    assert (usual["label"], usual["known"], odd["known"]) == (None, True, False)
    assert list(model.manifest.parts) == ["content"]


def test_with_no_label_a_named_encoder_is_trained_as_an_autoencoder():
    source = from_arrays("pictures", samples.pictures(60)[0], {}, Columns())
    model = trained(load_dataset(source, Columns(unlabelled="no-label")), CONV)
    (_, first, _), *_, (_, last, _) = model.main.final.history.losses
    assert last < 0.8 * first
    assert list(model.parts) == ["content"]


def served(measure, x):
    graph = Graph(RowSpec.unnamed(x.shape[1]))
    graph.named(measure(graph), "found", 1)
    return open_session(graph.serialise()).run(None, {"x": x})[0][:, 0]


def test_on_features_a_sample_that_no_class_claims_is_the_stranger():
    labels, train, test = np.arange(1200) % 4, np.arange(800), np.arange(800, 1200)
    noise = np.random.default_rng(0).normal(size=(1200, 96))
    x, seen = (noise + 4 * np.eye(96)[labels]).astype(np.float32), train[labels[train] < 3]
    description = Description([np.arange(96)], lambda _: "x", "features")
    plain, voted = (
        Distance.fit(description, description(x, seen), labels[seen], are_classes)
        for are_classes in (False, True)
    )
    without, with_votes = (roc_auc_score(labels[test] == 3, d(x, test)) for d in (plain, voted))
    assert 1 - with_votes < 0.8 * (1 - without)
    np.testing.assert_allclose(served(voted.emit, x[test]), voted(x, test), rtol=1e-4)


def test_a_training_row_is_judged_by_the_other_half_and_a_new_one_by_both():
    x = np.array([[1, 5], [7, 2]], np.float32)
    oddities = Oddities(np.array([[0, 1]]), halves=np.array([0, 1]))
    assert oddities(x, np.arange(2)).tolist() == [5, 7]
    assert served(lambda graph: oddities.emit(graph, "x"), x).tolist() == [3, 4.5]
