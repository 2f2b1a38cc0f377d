import numpy as np
import pytest

from npga.errors import InputError, NotFoundError
from npga.inputs.dataset import load_dataset
from npga.inputs.sources import Columns, open_path
from tests.samples import pictures, saved, write_folder

X = pictures(4)[0]


def put(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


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
    grey = saved(np.repeat(X[0][..., :1], 3, axis=2))
    put(tmp_path, {"a/1.png": grey, "b/1.png": grey})
    assert load_dataset(open_path(tmp_path, "train"), Columns()).spec.shape == (20, 20, 1)
