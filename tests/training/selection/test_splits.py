import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npga.errors import InputError
from npga.inputs.spec import RowSpec
from npga.training.data.dataset import Dataset
from npga.training.selection.splits import make_splits, missing_classes
from npga.training.targets.classes import Classes


def dataset(labels, groups=None):
    groups = None if groups is None else np.array(groups)
    return Dataset(RowSpec.unnamed(1), None, Classes.from_text("y", list(labels)), groups=groups)


def test_folds_are_stratified_and_cover_every_labelled_row_once():
    data = dataset(["a"] * 80 + ["b"] * 20 + [""] * 7)
    splits = make_splits(data, 0.2, 5, seed=0)
    assert [np.bincount(data.label.values[s.held_out].astype(int)).tolist() for s in splits] == [
        [16, 4]
    ] * 5
    assert sorted(np.concatenate([s.held_out for s in splits])) == list(range(100))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 6)), max_size=40))
def test_groups_stay_whole_and_training_keeps_every_class(rows):
    labels, groups = zip(*rows, ("d", 7), ("d", 8), ("e", 9), strict=True)
    data = dataset(labels, groups)
    for split in make_splits(data, 0.25, 4, seed=1):
        assert not set(data.groups[split.train]) & set(data.groups[split.held_out])
        assert len(set(data.label.values[split.train])) == len(data.label.target.classes)


def test_a_class_that_cannot_be_held_out_is_reported():
    data = dataset("aaaaabbbbbc")
    assert (
        missing_classes(data, make_splits(data, 0.2, 5, 0)) == "Classes with no held-out rows: 'c'"
    )


def test_groups_that_are_the_classes_leave_nothing_to_hold_out():
    with pytest.raises(InputError, match="no class has two groups"):
        make_splits(dataset("aabb", [0, 0, 1, 1]), 0.2, 1, 0)
