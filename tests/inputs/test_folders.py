import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npga.errors import InputError, NotFoundError
from npga.inputs.opening import open_path
from npga.inputs.sources import Columns
from npga.training.data.loading import load_dataset
from tests.samples import pictures, put, saved, write_folder

X = pictures(4)[0]


def test_a_folder_as_people_keep_it(tmp_path):
    names = ["a b/1.PNG", "a b/deep/er/2.png", "loose.Png", "猫/ね こ.png"]
    put(tmp_path, dict(zip(names, map(saved, X), strict=True)))
    strays = [
        ".DS_Store",
        "a b/Thumbs.db",
        "a b/._1.PNG",
        "猫/run.log",
        "__MACOSX/a b/1.PNG",
        ".cache/x.png",
    ]
    put(tmp_path, dict.fromkeys(strays, b"junk"))
    data = load_dataset(open_path(tmp_path, "train"), Columns())
    assert data.label.target.classes == ("a b", "猫")
    np.testing.assert_array_equal(data.label.values, [0, 0, np.nan, 1])
    assert (data.samples(data.spec) == X).all()


def test_an_unreadable_image_is_named(tmp_path):
    put(write_folder(tmp_path, 200), {"ring/broken.jpg": b"junk"})

    def read_all():
        data = load_dataset(open_path(tmp_path, "train"), Columns())
        data.samples(data.spec)

    with pytest.raises(InputError, match=r"ring/broken\.jpg: not an image"):
        read_all()


def test_a_folder_of_splits_is_not_a_folder_of_classes(tmp_path):
    write_folder(tmp_path / "train", 6)
    write_folder(tmp_path / "Test", 3)
    assert [len(open_path(tmp_path, split).head) for split in ("train", "test")] == [6, 3]
    with pytest.raises(NotFoundError, match="no split 'val'"):
        open_path(tmp_path, "val")


def test_image_columns_are_views_and_may_be_windows_paths(tmp_path):
    put(tmp_path, {f"pairs/{i}.png": saved(image) for i, image in enumerate(X)})
    (tmp_path / "t.csv").write_text(
        "left,right,n,class\npairs\\0.png,pairs/1.png,1,a\n.\\pairs\\2.png,pairs/3.png,2,b\n"
    )
    data = load_dataset(open_path(tmp_path / "t.csv", "train"), Columns())
    assert data.roles == {"left": "image", "right": "image", "n": "unused", "class": "label"}
    assert (data.samples(data.spec) == X.reshape(2, 2, 20, 20, 3)).all()


def test_grey_pictures_saved_as_colour_make_a_grey_model(tmp_path):
    grey = X[..., :1].repeat(3, axis=3)
    put(tmp_path, {"a/1.png": saved(grey[0]), "b/1.png": saved(grey[1])})
    assert load_dataset(open_path(tmp_path, "train"), Columns()).spec.shape == (20, 20, 1)


def read(folder, split="train"):
    """The class of each image, by its path within `folder`."""
    source = open_path(folder, split)
    rows = source.head.table.to_pylist()
    return {str((source.base / r["image"]).relative_to(folder)): r["label"] for r in rows}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training/{}", "Testing/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("train_set/{}", "holdout/{}"),
        ("TrainData/{}", "TestData/{}"),
        ("train2017/{}", "test2017/{}"),
        ("archive/train/{}", "archive/test/{}"),
        ("{}", "test/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_splits_go_by_many_names(tmp_path, train, test):
    train, test = ({f"{place.format(c)}/1.png": c for c in "ab"} for place in (train, test))
    put(tmp_path, dict.fromkeys(train | test, b""))
    assert (read(tmp_path, "train"), read(tmp_path, "test")) == (train, test)


@pytest.mark.parametrize(
    "classes",
    [("bus", "train"), ("test_tube", "train"), ("invalid", "valid"), ("constrain", "latest")],
)
def test_a_class_may_be_named_like_a_split(tmp_path, classes):
    put(tmp_path, {f"{name}/1.png": saved(image) for name, image in zip(classes, X, strict=False)})
    assert load_dataset(open_path(tmp_path, "train"), Columns()).label.target.classes == classes


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("test/1.png", "test may be a class or a split"),
        ("Unlabeled/1.png", "may be a class or a split"),
        ("scans/1.dcm", "most of .*scans is in a format that npga does not read"),
    ],
)
def test_a_folder_that_may_or_may_not_be_a_class_stops_training_only(tmp_path, name, cause):
    put(write_folder(tmp_path, 6), {name: saved(X[0])})
    assert len(read(tmp_path, "test")) >= 6
    with pytest.raises(InputError, match=cause):
        load_dataset(open_path(tmp_path, "train"), Columns())


def test_an_image_is_read_whatever_its_name_ends_in(tmp_path):
    files = {"a/1": "PNG", "a/2.jpg_large": "BMP", "b/3.jp2": "JPEG2000", "b/4.tga": "TGA"}
    put(tmp_path, {name: saved(x, kind) for (name, kind), x in zip(files.items(), X, strict=True)})
    data = load_dataset(open_path(tmp_path, "train"), Columns())
    assert (data.samples(data.spec) == X).all()


def test_a_link_to_a_folder_above_is_not_followed(tmp_path):
    (write_folder(tmp_path, 3) / "ring/all").symlink_to(tmp_path)
    assert len(read(tmp_path)) == 3


FOLDERS = st.sampled_from(["a", "b", "train", "Test", "val", "train2", "x_train", ".git", "é"])
FILES = st.sampled_from(["1.png", "2.JPG", "3", "4.dcm", "5.txt", ".6.png", "7.xyz", "test.csv"])


@settings(max_examples=400)
@given(
    st.sets(st.tuples(st.lists(FOLDERS, max_size=3).map(tuple), FILES), min_size=1, max_size=12),
    st.sampled_from(["train", "test"]),
)
def test_no_layout_loses_a_file_unreported(tmp_path_factory, layout, split):
    root = tmp_path_factory.mktemp("layout")
    names = ["/".join([*folders, name]) for folders, name in layout]
    put(root, {name: b"a,b\n1,2" if ".csv" in name else saved(X[0]) for name in names})
    try:
        source = open_path(root, split)
        taken = [source.base / name for name in source.head.table.to_pydict().get("image", [])]
    except InputError, NotFoundError:
        return
    taken += [root / source.name] if source.name.endswith(".csv") else []
    said = [name for listed in source.left_out.values() for name in listed]
    reported = {base / name for base in (root, source.base) for name in said}
    assert len(set(taken)) == len(taken)
    for path in (root / name for name in names):
        assert path in taken or reported & {path, *path.parents}
