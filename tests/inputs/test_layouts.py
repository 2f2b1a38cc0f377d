"""Images with their labels, as the tools and the sites that people use leave them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import PngImagePlugin

from npga.errors import InputError
from npga.inputs.opening import open_path
from npga.inputs.sources import Columns
from npga.training.data.loading import load_dataset
from tests.samples import pictures, put, saved

X, VALUES = pictures(6)
LABELS = VALUES["label"].tolist()
JUNK = saved(X[0] // 2)


def images(pattern):
    return {pattern.format(i=i, label=LABELS[i]): saved(x) for i, x in enumerate(X)}


def lines(header, pattern):
    rows = (pattern.format(i=i, label=label, hot=_hot(label)) for i, label in enumerate(LABELS))
    return "\n".join([*filter(None, [header]), *rows]).encode()


def _hot(label):
    return ", ".join(str(int(label == name)) for name in LABELS[:3])


def load(path, images=None, skip_broken=False, split="train", **columns):
    return load_dataset(open_path(path, split, images), Columns(**columns), skip_broken)


def labels_by_picture(data):
    names = np.array([*data.label.target.classes, ""])[
        np.nan_to_num(data.label.values, nan=-1).astype(int)
    ]
    return sorted(zip(map(np.ndarray.tobytes, data.samples(data.spec)), names, strict=True))


EXPECTED = sorted(zip(map(np.ndarray.tobytes, X), LABELS, strict=True))
TASKS = [
    {
        "id": i,
        "data": {"image": f"/data/upload/7/0a1b2c3d-my%20{i}.png"},
        "annotations": [{"result": [{"from_name": "class", "value": {"choices": [label]}}]}],
    }
    for i, label in enumerate(LABELS)
]
LAYOUTS = {
    "ids beside their folder": (
        "train.csv",
        images("images/x{i}.png") | {"train.csv": lines("image_id,age,label", "x{i},3{i},{label}")},
    ),
    "numbers that the test split uses again": (
        ".",
        images("train_images/{i}.png")
        | {f"test_images/{i}.png": JUNK for i in range(6)}
        | {"train.csv": lines(",id,label", "{i},{i},{label}"), "test.csv": lines("id", "{i}")},
    ),
    "ids in several folders": (
        "t.csv",
        images("all/{label}/x{i}.PNG") | {"t.csv": lines("scan,label", "x{i},{label}")},
    ),
    "labels beside the splits": (
        ".",
        images("train/x{i}.png")
        | {"test/y.png": JUNK, "labels.csv": lines("id,label", "x{i},{label}")}
        | {"sample_submission.csv": lines("id,label", "x{i},0")},
    ),
    "labels beside one folder": (
        ".",
        images("images/{i}.png") | {"labels.csv": lines("file,class", "{i}.png,{label}")},
    ),
    "another machine's paths": (
        "t.csv",
        images("{label}/{i}.png")
        | {"other/0.png": JUNK, "t.csv": lines("f,label", "C:\\d\\{label}\\{i}.png,{label}")},
    ),
    "metadata.csv": (
        ".",
        images("train/{i}.png")
        | {"train/metadata.csv": lines("file_name,label", "{i}.png,{label}")},
    ),
    "metadata.jsonl above the splits": (
        ".",
        images("train/{i}.png")
        | {"test/0.png": JUNK}
        | {
            "metadata.jsonl": lines(
                '{"file_name": "test/0.png", "label": "x"}',
                '{{"file_name": "train/{i}.png", "label": "{label}"}}',
            )
        },
    ),
    "a column for each class": (
        ".",
        images("train/{i}.png")
        | {
            "train/_classes.csv": lines(
                "filename, across, down, ring, Unlabeled", "{i}.png, {hot}, 0"
            )
        },
    ),
    "Label Studio": ("t.json", images("mine/my {i}.png") | {"t.json": json.dumps(TASKS).encode()}),
    "class folders, whose names a table does not overrule": (
        ".",
        images("train/{label}/{i}.png")
        | {"test/a/0.png": JUNK, "train.csv": lines("image,label", "train/{label}/{i}.png,{i}")},
    ),
    "annotations beside the images": (
        "labels/t.csv",
        images("images/1.2.{i}.png")
        | {"labels/t.csv": lines("uid,age,label", "1.2.{i},3{i},{label}")},
    ),
    "signed URLs": (
        "t.csv",
        images("a/P{i}.png") | {"t.csv": lines("url,label", "https://x.test/p{i}.png?s=1,{label}")},
    ),
    "ids that lost their zeros": (
        "t.csv",
        images("a/000{i}.png") | {"t.csv": lines("id,label", "{i},{label}")},
    ),
    "a wrapper": (".", images("a/b/{label}/{i}.png")),
}


@pytest.mark.parametrize(("data", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_each_picture_gets_its_label(tmp_path, data, files):
    put(tmp_path, files)
    assert labels_by_picture(load(tmp_path / data)) == EXPECTED


def test_two_files_of_one_name_are_not_guessed_between(tmp_path):
    masks = {f"masks/{i}.png": JUNK for i in range(6)}
    put(tmp_path, images("scans/{i}.png") | masks | {"t.csv": lines("id,label", "{i},{label}")})
    with pytest.raises(InputError, match=r"masks/0.png or .*scans/0.png; choose .* --images"):
        load(tmp_path / "t.csv")
    assert labels_by_picture(load(tmp_path / "t.csv", tmp_path / "scans")) == EXPECTED


@pytest.mark.parametrize("cell", ["{i}", "/mnt/train/{i}.png"])
def test_a_missing_image_is_not_replaced_by_its_namesake(tmp_path, cell):
    table = {"train.csv": lines("id,label", cell + ",{label}")}
    put(tmp_path, images("train/{i}.png") | images("test/{i}.png") | table)
    (tmp_path / "train/3.png").unlink()
    with pytest.raises(InputError, match=r"3(.png)?: there is no such file"):
        load(tmp_path / "train.csv")


def test_a_table_of_numbers_beside_pictures_stays_one(tmp_path):
    put(tmp_path, images("plots/{i}.png") | {"t.csv": lines("rooms,label", "{i},{label}")})
    assert load(tmp_path / "t.csv").spec.kind == "rows"


@pytest.mark.parametrize("as_struct", [True, False])
def test_parquet_shards_hold_the_images_themselves(tmp_path, as_struct):
    (tmp_path / "data").mkdir()
    put(tmp_path, {"logo.png": JUNK})
    features = {"info": {"features": {"label": {"names": LABELS[:3]}}}}
    shards = {
        "train-00000-of-00002": range(4),
        "train-00001-of-00002": [4, 5],
        "test-0-of-1": [0, 1],
    }
    for name, rows in shards.items():
        files = [{"bytes": saved(X[i]), "path": None} if as_struct else saved(X[i]) for i in rows]
        table = pa.table(
            {"image": files, "label": [i % 3 for i in rows]},
            metadata={"huggingface": json.dumps(features)},
        )
        pyarrow.parquet.write_table(table, tmp_path / f"data/{name}.parquet")
    assert labels_by_picture(load(tmp_path)) == EXPECTED
    assert len(load(tmp_path, split="test")) == 2


@pytest.mark.parametrize("name", ["metadata.csv", "about.csv"])
def test_class_folders_carry_factors_and_groups(tmp_path, name):
    about = lines("file_name;site;gain", "{label}/{i}.png;s{i};0,{i}5")
    put(tmp_path / "a", images("{label}/{i}.png") | {name: about})
    data = load(tmp_path / "a", factors=("gain",), group="site")
    assert labels_by_picture(data) == EXPECTED
    assert data.factors[0].values.tolist() == [0.05, 0.35, 0.15, 0.45, 0.25, 0.55]
    names = ["a/p/1.png", "a/p/x/2.png", "a/q/3.png", "b/4.png", "b/5.png", "b/p/6.png"]
    put(tmp_path / "b", dict(zip(names, map(saved, X), strict=True)))
    assert load(tmp_path / "b", group="folder").groups.tolist() == [0, 0, 1, 2, 3, 0]
    with pytest.raises(InputError, match=r"no class of .* has subfolders"):
        load(tmp_path / "a", group="folder")


def test_all_broken_files_are_listed_at_once_or_skipped(tmp_path):
    broken = {
        "down/cut.jpg": saved(X[0], "JPEG")[:-40],
        "ring/page.png": b"<html>",
        "ring/z.png": b"",
    }
    put(tmp_path, images("{label}/{i}.png") | broken)
    with pytest.raises(InputError, match=r"(?s)3 of the images.*cut.jpg.*page.png.*z.png"):
        load(tmp_path)
    data = load(tmp_path, skip_broken=True)
    assert labels_by_picture(data) == EXPECTED
    assert [name in note for name, note in zip(broken, data.notes, strict=True)] == [True] * 3


def test_a_row_keeps_its_number_when_rows_above_are_skipped(tmp_path):
    put(tmp_path, {"t.csv": lines("id,label", "{i},{label}")})
    source = open_path(tmp_path / "t.csv", "train").without({0, 2, 3})
    assert [source.number_of(row) for row in range(3)] == [2, 5, 6]


@pytest.mark.parametrize("progressive", [False, True])
def test_a_fault_that_costs_no_pixel_is_overlooked(tmp_path, progressive):
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", "<edit/>" * 400_000, zip=True)
    whole = saved(X[0], "JPEG", progressive=progressive)
    put(tmp_path / "clean", {"a/0.jpg": whole, "b/1.png": saved(X[1])})
    put(tmp_path / "faulty", {"a/0.jpg": whole[:-2], "b/1.png": saved(X[1], pnginfo=notes)})
    clean, faulty = load(tmp_path / "clean"), load(tmp_path / "faulty")
    for size in (clean.spec, clean.spec.with_side(8)):
        assert (clean.samples(size) == faulty.samples(size)).all()


def _with_one_row(folder, marks):
    rows = [f"{i % 6}.{i}.png,{_hot(LABELS[i % 6])}" for i in range(1, 18)]
    table = "\n".join(["filename,across,down,ring", f"0.0.png,{marks}", *rows]).encode()
    put(folder, {f"{i % 6}.{i}.png": saved(X[i % 6]) for i in range(18)} | {"_classes.csv": table})


def test_an_empty_cell_among_the_marks_is_no_mark(tmp_path):
    _with_one_row(tmp_path, "1,,")
    assert set(labels_by_picture(load(tmp_path))) == set(EXPECTED)


@pytest.mark.parametrize("data", ["", "_classes.csv"])
@pytest.mark.parametrize(
    ("marks", "cause"),
    [
        ("l,0,0", "row 1 holds 'l' in column 'across'"),
        ("0,4,0", "row 1 holds '4' in column 'down'"),
        ("1,0,1", "row 1 holds 1 in each of 'across', 'ring'"),
    ],
)
def test_a_slip_among_the_marks_loses_no_class_unsaid(tmp_path, data, marks, cause):
    _with_one_row(tmp_path, marks)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / data)
