import numpy as np
from sklearn.metrics import adjusted_rand_score

from tests import samples


def scenes(count, seed=0):
    return np.random.default_rng(seed).integers(20, 236, (count, 12, 12, 3))


def frames(originals, each):
    repeated = originals.repeat(each, axis=0)
    return (repeated + np.random.default_rng(1).integers(-12, 13, repeated.shape)).astype(np.uint8)


def test_the_frames_of_a_burst_share_a_group():
    data = samples.table(frames(scenes(20), 4), np.arange(80) // 40)
    assert adjusted_rand_score(data.groups, np.arange(80) // 4) == 1
    assert "60 images are near copies" in data.notes[0]


def test_distinct_images_stay_rows():
    assert samples.table(frames(scenes(80), 1), np.arange(80) % 2).groups is None


def test_classes_that_are_mostly_one_scene_are_split_by_rows_and_say_so():
    originals = scenes(40)
    x = np.concatenate([frames(originals[:2], 25), frames(originals[2:], 1)[:30]])
    data = samples.table(x, np.r_[np.arange(50) // 25, np.arange(30) % 2])
    assert data.groups is None
    assert "not new objects" in data.notes[-1]


def test_named_groups_are_kept_as_they_are():
    groups = np.arange(80) % 10
    data = samples.table(frames(scenes(20), 4), np.arange(80) // 40, groups)
    assert adjusted_rand_score(data.groups, groups) == 1


def test_faint_images_among_strong_ones_are_not_twins_of_each_other():
    x = np.concatenate([scenes(120), 230 + scenes(40, seed=1) // 10]).astype(np.uint8)
    assert samples.table(x, np.arange(160) % 2).groups is None
