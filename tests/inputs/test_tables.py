import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from npga.errors import InputError
from npga.inputs.opening import open_path
from npga.inputs.reading import Reader
from npga.inputs.sources import Columns
from npga.inputs.spec import RowSpec
from npga.training.data.loading import load_dataset
from tests import samples

CLEAN = "width,height,label\n1.5,20.25,01\n-2.5,3,NA\n4,5.125,1.0\n"
NUMBERS = [[1.5, 20.25], [-2.5, 3], [4, 5.125]]
DECIMAL_COMMAS = "width;height;label\n1,5;20,25;01\n-2,5;3;NA\n4;5,125;1.0\n"
VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": DECIMAL_COMMAS,
    "quoted decimal commas": 'width,height,label\n"1,5","20,25",01\n"-2,5",3,NA\n4,"5,125",1.0\n',
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Measurements, May\n\n" + CLEAN,
    "padded title": "Measurements,,\n" + CLEAN,
    "separator hint": "sep=;\n" + DECIMAL_COMMAS,
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "saved index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "identifier": "".join(
        f"{i or 'sample_id'},{line}\n" for i, line in enumerate(CLEAN.splitlines())
    ),
    "Unicode Text": CLEAN.replace(",", "\t").encode("utf-16"),
    "upper case": CLEAN.replace("label", "LABEL"),
}


def load(tmp_path, text, **columns):
    (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    data = load_dataset(open_path(tmp_path / "table.csv", "train"), Columns(**columns))
    return data, data.samples(data.spec)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, name):
    data, x = load(tmp_path, VARIANTS[name])
    assert data.spec.columns == ("width", "height")
    assert x.tolist() == NUMBERS
    assert [data.label.target.classes[int(i)] for i in data.label.values] == ["01", "NA", "1.0"]


def test_columns_are_found_in_any_order_and_case(tmp_path):
    (tmp_path / "t.csv").write_text("Height,other,WIDTH\n2,x,1\n")
    reader = Reader.bind(
        open_path(tmp_path / "t.csv", "test"), RowSpec(columns=("width", "height"))
    )
    assert reader.read(reader.source.head).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        (CLEAN.replace("3,", "3 cm,"), {}, "row 2: column 'height' holds '3 cm'"),
        ('a,label\n950,x\n"3,000",y\n', {}, "row 2: column 'a' holds '3,000'"),
        (DECIMAL_COMMAS.replace(";3;", ";3.25;"), {}, "row 2: .*decimal comma"),
        ("day,label\n01/02/2024,x\n03/02/2024,y\n", {}, "row 1: .*either way round"),
        ("day,label\n25/02/2024,x\n02/25/2024,y\n", {}, "row 2: .*order of the others"),
        ("day,label\n2024-02-01,x\n2024-02-30,y\n2024-02-02,y\n", {}, "row 2: .*not a date"),
        (CLEAN + "1,2\n", {}, "starts '1,2' has 2 cells"),
        (CLEAN.replace("height", "width"), {}, "more than one column called 'width'"),
        (CLEAN.replace("label", "kind"), {}, "--label.*'kind'"),
        (CLEAN.replace("width", "y"), {}, "--label.*'y', 'label'"),
        (CLEAN, {"label": "lable"}, "no column 'lable'; did you mean 'label'"),
        (CLEAN, {"factors": ("label:discrete",)}, "two roles"),
        (CLEAN, {"factors": ("width:periodic",)}, "give the period"),
        (CLEAN, {"factors": ("width:round",)}, "one of 'discrete', 'continuous', 'periodic'"),
        ("a,b,label\n1,2,x\n3,4,y\n", {"factors": ("a",)}, "whole numbers"),
        ("a,label\n1,cat\n2,Cat\n3,dog\n", {}, "both 'Cat' and 'cat'"),
        ("a,label\n1,red oak\n2,red\xa0oak\n", {}, "holds both"),
        ("id,a,label\nu,1,x\nv,2,y\nTotal,3,\n", {}, "row of totals"),
        ("a,label\n1,cat\n2,cat\n", {}, "needs at least two"),
        ("1.5,2,0\n3,4,1\n", {}, "no header"),
        ("1.5,2,cat\n3,4,dog\n5,6,cat\n", {"label": "cat"}, "no header"),
        ("a.png,cat\nb.png,dog\n", {"label": "cat"}, "no header"),
        (CLEAN.replace("NA", '"NA'), {}, "starts '-2.5,3,\"NA' leaves a quote open"),
        (CLEAN.replace("01", '"01').replace("1.0", '"1.0'), {}, "leaves a quote open"),
        (CLEAN.replace("01", '"01').replace("NA", 'NA"'), {}, "row 1: .*line break"),
        ("a;label\n1.250;x\n2.500;y\n", {}, "row 1: .*decimals or thousands"),
        ("a\tlabel\n850\tx\n1.250\ty\n", {}, "row 2: .*decimals or thousands"),
        (CLEAN, {"label": "width:periodic"}, "give the period"),
        ("a,label\n", {}, "no rows"),
        ("", {}, "empty"),
        (CLEAN.replace("NA", "é").encode("cp1252"), {}, "not UTF-8"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(tmp_path, text, columns, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, text, **columns)


def test_a_column_that_numbers_the_rows_needs_a_decision(tmp_path):
    text = "serial,a,label\n" + "".join(f"{500 + i},{i % 7},{i % 2}\n" for i in range(30))
    with pytest.raises(InputError, match="--ignore serial or --feature serial"):
        load(tmp_path, text)
    assert load(tmp_path, text, ignore=("serial",))[0].spec.columns == ("a",)
    assert load(tmp_path, text, features=("serial",))[0].spec.columns == ("serial", "a")


def test_a_bare_factor_is_discrete_for_text_and_continuous_for_fractions(tmp_path):
    text = "a,lamp,tilt,label\n1,left,0.5,x\n2,right,,y\n3,,2,\n"
    data, _ = load(tmp_path, text, factors=("lamp", "tilt"))
    assert [factor.target.kind for factor in data.factors] == ["discrete", "continuous"]
    assert [observed.known.tolist() for observed in data.targets] == [
        [1, 1, 0],
        [1, 1, 0],
        [1, 0, 1],
    ]


def test_a_long_table_with_line_breaks_in_cells_keeps_every_row(tmp_path):
    text = "a,note,label\n" + "".join(
        f'{i}.5,"one\ntwo {"x" * 50}",{i % 2}\n' for i in range(40_000)
    )
    assert load(tmp_path, text, ignore=("note",))[1][:, 0].tolist() == [
        i + 0.5 for i in range(40_000)
    ]


def test_parquet_and_npz_read_like_csv(tmp_path):
    x, columns = samples.rows(30)
    pd.DataFrame(columns).drop(columns=["angle", "size"]).to_parquet(tmp_path / "t.parquet")
    np.savez_compressed(tmp_path / "t.npz", x=x, label=columns["label"], names=samples.AWKWARD)
    for name in ("t.parquet", "t.npz"):
        data = load_dataset(open_path(tmp_path / name, "train"), Columns())
        assert (data.samples(data.spec) == x).all()
        assert (
            np.array(data.label.target.classes)[data.label.values.astype(int)] == columns["label"]
        ).all()


@pytest.mark.parametrize(
    ("cell", "meant"),
    [
        (' "a, b"', "a, b"),
        ('"a, b" ', "a, b"),
        ('5" nail', '5" nail'),
        ('"a ""b"", ""c"""', 'a "b", "c"'),
    ],
)
def test_a_quote_means_the_same_in_the_header_and_in_the_rows(tmp_path, cell, meant):
    data, _ = load(tmp_path, f"x,{cell}\n1.5,{cell}\n2,z\n", label=meant)
    assert data.label.target.classes == (meant, "z")


@pytest.mark.parametrize(
    "text", ["a,label\n1.250,x\n2.500,y\n", "a;b;label\n1.250;0.5;x\n2.500;1;y\n"]
)
def test_three_decimals_are_decimals_where_nothing_suggests_thousands(tmp_path, text):
    assert load(tmp_path, text)[1][:, 0].tolist() == [1.25, 2.5]


def test_a_list_of_images_needs_no_header(tmp_path):
    (tmp_path / "list.txt").write_text("\na.png\nb.JPG\n")
    table = open_path(tmp_path / "list.txt", "test").head.table
    assert table.to_pydict() == {"image": ["a.png", "b.JPG"]}


def test_parquet_with_a_repeated_column_is_refused(tmp_path):
    table = pa.Table.from_arrays([[1.5], [2.5], ["x"]], ["a", "a", "label"])
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    with pytest.raises(InputError, match="more than one column called 'a'"):
        load_dataset(open_path(tmp_path / "t.parquet", "train"), Columns())


def test_each_array_of_an_archive_is_a_column_or_is_listed(tmp_path):
    columns = {
        "label": np.array([b"a", b"b"]),
        "half": np.float16([1, 2]),
        "big": np.ones(2, ">i4"),
    }
    odd = {"wave": np.ones(2, complex), "day": np.zeros(2, "M8[D]"), "seed": 1, "box": np.eye(2)}
    np.savez(tmp_path / "t.npz", x=np.eye(2), **columns, **odd)
    source = open_path(tmp_path / "t.npz", "train")
    assert source.head.table.to_pydict() == {"label": ["a", "b"], "half": [1, 2], "big": [1, 1]}
    assert sorted(name for names in source.left_out.values() for name in names) == sorted(odd)


def test_a_workbook_reads_like_a_clean_table_and_its_other_sheets_are_listed(tmp_path):
    rows = [["Measurements"], [], ["width", "height", "label"]]
    rows += [[*row, label] for row, label in zip(NUMBERS, ["01", "NA", 1], strict=True)]
    samples.write_workbook(
        tmp_path / "t.xlsx", {"Cover": [["Lab"]], "Data": rows, "Notes": [["May"]]}
    )
    data = load_dataset(open_path(tmp_path / "t.xlsx", "train"), Columns())
    assert data.samples(data.spec).tolist() == NUMBERS
    assert data.label.target.classes == ("01", "1", "NA")
    assert "'Notes'" in data.notes[0]


def test_numbers_that_a_workbook_holds_as_text_keep_their_decimal_comma(tmp_path):
    rows = [["a", "label"], ["1.234,5", "x"], [1.125, "y"], ["0,5", "y"]]
    samples.write_workbook(tmp_path / "t.xlsx", {"Data": rows})
    data = load_dataset(open_path(tmp_path / "t.xlsx", "train"), Columns())
    assert data.samples(data.spec).ravel().tolist() == [1234.5, 1.125, 0.5]


def test_a_rule_and_an_empty_column_are_not_data(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,label\n---,,-\n1,,x\n2,NA,y\n")
    data = load_dataset(open_path(tmp_path / "t.csv", "train"), Columns())
    assert (data.samples(data.spec).tolist(), data.roles["b"]) == ([[1], [2]], "empty")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,label\nmm,kg,\n1,2,x\n3,4,y", "a second header row"),
        ("a,label\n1,cat\n2,cat.", "both 'cat' and 'cat.'"),
    ],
)
def test_what_may_not_be_meant_as_a_sample_or_a_class_is_refused(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_dataset(open_path(tmp_path / "t.csv", "train"), Columns())


def test_a_cell_that_is_merged_down_stands_for_each_of_its_rows(tmp_path):
    rows = [[], [None, "a", "label"], [None, 1, "x"], [None, 2], [None, 3], [None, 4, "y"]]
    samples.write_workbook(tmp_path / "t.xlsx", {"Data": rows}, merged=["C3:C4"])
    table = open_path(tmp_path / "t.xlsx", "train").head.table
    assert table.to_pydict() == {"a": list("1234"), "label": ["x", "x", "", "y"]}


def test_a_workbooks_sheets_may_be_its_splits(tmp_path):
    sheets = {name: [["a"], [i]] for i, name in enumerate(["Test", "Training", "May"])}
    samples.write_workbook(tmp_path / "t.xlsx", sheets)
    for split, cell in (("test", "0"), ("train", "1"), ("may", "2")):
        assert open_path(tmp_path / "t.xlsx", split).head.table.to_pydict() == {"a": [cell]}


@pytest.mark.parametrize("is_list", [True, False])
def test_json_records_read_like_a_clean_table(tmp_path, is_list):
    records = [
        {"width": w, "height": h, "label": label}
        for (w, h), label in zip(NUMBERS, ["01", 7, np.nan], strict=True)
    ]
    lines = "\n".join(map(json.dumps, records))
    (tmp_path / "t.json").write_text(json.dumps(records) if is_list else lines + "\n\n")
    data = load_dataset(open_path(tmp_path / "t.json", "train"), Columns())
    assert data.samples(data.spec).tolist() == NUMBERS
    assert data.label.target.classes == ("01", "7")


@pytest.mark.parametrize("name", ["t.xlsx", "t.json", "t.jsonl", "t.parquet"])
def test_a_file_that_is_not_what_its_name_says_is_refused(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(InputError, match=f"{name}.* cannot be read"):
        load_dataset(open_path(tmp_path / name, "train"), Columns())


def test_a_long_table_is_parsed_once_for_training(tmp_path):
    x, columns = samples.rows(3000)
    path = samples.write_table(tmp_path / "t.csv", columns)
    data = load_dataset(open_path(path, "train"), Columns(ignore=("angle", "size")))
    path.unlink()
    np.testing.assert_array_equal(data.some(data.spec, np.array([2999, 0])), x[[2999, 0]])
