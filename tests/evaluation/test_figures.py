import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from npga.evaluation.answers import Answers, Levels
from npga.evaluation.comparison import paired
from npga.evaluation.figures import figures
from npga.evaluation.pages import about
from npga.inputs.spec import Target
from npga.training.report.held_out import suspects

RANDOM = np.random.default_rng(0)


def answers(truth, predicted, classes=None, period=None, **more):
    kind = "discrete" if classes else "periodic" if period else "continuous"
    target = Target(name="y", kind=kind, classes=classes or (), period=period)
    return Answers(
        target, np.arange(len(truth)), np.array(truth, float), np.array(predicted), **more
    )


def test_the_figures_are_scikit_learns():
    truth = RANDOM.choice(3, 500, p=[0.7, 0.2, 0.1])
    predicted = np.where(RANDOM.random(500) < 0.3, RANDOM.choice(3, 500), truth)
    found = figures(answers(truth, predicted, ("a", "b", "c")))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(truth, predicted)
    )
    precision, recall, _, count = metrics.precision_recall_fscore_support(
        truth, predicted, average=None
    )
    rows = [
        [each[k] for k in ("precision", "accuracy", "count")]
        for each in found["per_class"].values()
    ]
    np.testing.assert_allclose(rows, np.transpose([precision, recall, count]))


def test_factors_divide_the_samples():
    site = Levels(("north", "south"), np.array([0, 0, 1, 1, 0, 0, 1, -1]))
    size = Levels.of_values(
        Target(name="size", kind="continuous"), np.array([0, 1, 1, 2, 2, 3, 3, 4.0])
    )
    factors = {"site": site, "size": size}
    found = figures(
        answers([0] * 4 + [1] * 4, [0, 0, 0, 1, 1, 1, 1, 0], ("a", "b"), factors=factors)
    )
    assert found["per_factor"]["site"] == {
        "north": {"accuracy": 1, "count": 4},
        "south": {"accuracy": pytest.approx(2 / 3), "count": 3},
    }
    assert list(found["per_factor"]["size"]) == ["0 to 1", "1 to 2", "2 to 3", "3 to 4"]
    cell = {"label": "a", "factor": "site", "value": "south", "accuracy": 0.5, "count": 2}
    assert found["worst_cell"] == cell


def test_an_angle_errs_the_short_way_round():
    assert figures(answers([359, 10], [1.0, 6.0], period=360))["mean_absolute_error"] == 3


def test_classes_are_in_the_order_that_people_count_in_and_no_mistake_is_hidden():
    classes = tuple(sorted(map(str, range(-1, 29))))
    said = about(answers(range(30), np.roll(range(30), 1), classes))
    assert list(said["figures"]["per_class"]) == list(map(str, range(-1, 29)))
    assert sum(count for row in said["taken_for"].values() for _, count in row) == 30


@pytest.mark.parametrize("count", [2, 5, 200])
def test_without_groups_the_interval_is_students(count):
    first, second = RANDOM.normal(size=(2, count))
    expected = stats.ttest_rel(second, first).confidence_interval()
    found = paired(first, second, np.arange(count), is_share=False)
    np.testing.assert_allclose(found.interval, expected, atol=0.01)


def test_the_interval_covers_the_truth_when_groups_err_together():
    groups, covered = np.repeat(np.arange(12), 30), []
    for _ in range(400):
        first, second = 1.0 * (RANDOM.random((2, 360)) < RANDOM.uniform(0.4, 1, (2, 12))[:, groups])
        low, high = paired(first, second, groups, is_share=True).interval
        covered.append(low <= 0 <= high)
    assert 0.92 < np.mean(covered) < 0.98


def test_a_suspect_is_a_confident_mistake():
    confidence = np.array([0.99, 0.95, 0.97, 0.55, 0.9, 0.99])
    found = answers([0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 1, 1], ("a", "b"), confidence=confidence)
    assert suspects(found).tolist() == [2]
    assert suspects(answers([1, 2, 3, 40], [1.1, 1.9, 3.1, 4])).tolist() == [3]
