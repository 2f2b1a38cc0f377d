"""What training makes of each column and row, and what it says of them."""

import unicodedata

import numpy as np
import pytest

from npga.errors import InputError
from npga.inputs.opening import open_path
from npga.inputs.sources import Columns, from_arrays
from npga.training.data.loading import load_dataset
from npga.training.data.summary import describe
from tests import samples

RANDOM = np.random.default_rng(0)
NOISE, LABEL = RANDOM.normal(size=300), np.arange(300) % 3


def load(x=None, asked=None, **values):
    values = {"label": LABEL} | ({"a": NOISE} if x is None else {}) | values
    return load_dataset(from_arrays("t", x, values, Columns()), Columns(**asked or {}))


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("NO", NOISE, "feature"),
        ("NO", RANDOM.integers(0, 40, 300), "feature"),
        ("index", NOISE, "feature"),
        ("pipe_id", NOISE, "feature"),
        ("No.", np.arange(300), "identifier"),
        ("index", np.arange(300) % 100, "identifier"),
        ("patient_id", RANDOM.integers(0, 40, 300), "identifier"),
    ],
)
def test_a_name_makes_an_identifier_only_if_the_values_agree(name, values, role):
    assert load(**{name: values}).roles[name] == role


@pytest.mark.parametrize("copy", [LABEL, np.array([7.5, -1, 3])[LABEL]])
def test_a_column_that_copies_the_label_is_refused_unless_it_is_asked_for(copy):
    with pytest.raises(InputError, match="'b' copies the label"):
        load(b=copy)
    with pytest.raises(InputError, match="'x1' copies the label"):
        load(np.stack([NOISE, copy], axis=1))
    assert load(b=copy, asked={"features": ["b"]}).spec.columns == ("a", "b")


@pytest.mark.parametrize("strong", [LABEL + NOISE / 100, LABEL > 0, LABEL + 3 * (NOISE > 0)])
def test_a_strong_feature_is_no_copy(strong):
    assert load(b=strong).spec.columns == ("a", "b")


@pytest.mark.parametrize("label", [NOISE.round(1), (45 + 12 * NOISE).astype(int)])
def test_a_measurement_is_not_taken_for_classes_unless_the_user_says_so(label):
    assert load(label=label).label.target.kind == "continuous"
    assert len(load(label=label, asked={"label": "label:discrete"}).label.target.classes) > 20


@pytest.mark.parametrize(
    "label", [np.arange(300) % 50, 1000 + 7 * (np.arange(300) % 50), LABEL / 2]
)
def test_numbers_can_name_classes(label):
    assert len(load(label=label).label.target.classes) == len(set(label))


def test_an_accent_is_one_class_and_one_group_in_either_form():
    typed = [unicodedata.normalize(form, "é") for form in ("NFC", "NFD")]
    data = load(label=[*typed, "e"] * 100, site=[*typed, "É"] * 100, asked={"group": "site"})
    assert data.label.target.classes == ("e", "é")
    assert not data.groups.any()


def test_a_large_offset_costs_a_column_none_of_its_detail():
    data = load(seconds=1.7e9 + NOISE)
    assert data.spec.centre[0] == 0
    np.testing.assert_allclose(data.samples(data.spec)[:, 1], NOISE - np.median(NOISE), atol=1e-5)
    assert load(year=2000 + NOISE).spec.centre == ()


@pytest.mark.parametrize("x", [samples.pictures(60)[0], RANDOM.normal(size=(60, 4))])
def test_copies_share_a_group_with_each_other_and_with_their_groups(x):
    copies = np.tile(np.arange(60), 5)
    assert len(set(zip(load(x[copies]).groups, copies, strict=True))) == 60
    joined = load(x[copies], site=np.arange(300) // 10, asked={"group": "site"})
    assert len(set(joined.groups)) == 6
    assert "240 samples are copies" in describe(joined)


def test_rows_that_repeat_by_nature_are_not_copies():
    assert load(RANDOM.integers(0, 2, (300, 5))).groups is None


def test_classes_of_one_image_each_are_split_by_rows_and_said_to_be():
    data = load(samples.pictures(3)[0][LABEL])
    assert data.groups is None
    assert "the figures cover only such copies" in describe(data)


def test_the_summary_accounts_for_every_class_split_and_file(tmp_path):
    samples.write_folder(tmp_path / "Training", 7)
    samples.write_folder(tmp_path / "Testing", 3)
    (tmp_path / "Training/loose.png").write_bytes(samples.saved(samples.pictures(1, 5)[0][0]))
    (tmp_path / "Training/ring/notes.txt").touch()
    (tmp_path / "Training/new").mkdir()
    said = describe(load_dataset(open_path(tmp_path, "train"), Columns())).splitlines()
    assert [line.strip() for line in said[1:]] == [
        "classes: 'across' 3, 'down' 2, 'ring' 2",
        "without a label: 'loose.png'",
        "image: 'image'",
        "label: 'label'",
        "left out, not part of Training: 'Testing'",
        "left out, empty: 'new/'",
        "left out, not images: 'ring/notes.txt'",
    ]
