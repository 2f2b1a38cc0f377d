"""Numbers, dates and categories, however they are spelled and by whichever road they come."""

import csv
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npga
from npga.errors import InputError
from npga.inputs.batches import stack_rows, to_batches
from npga.inputs.dates import parse_date
from npga.inputs.opening import open_path
from npga.inputs.reading import Reader
from npga.inputs.sources import Columns
from npga.inputs.values import parse_number
from npga.store.versions import Store
from npga.training.data.loading import load_dataset
from tests import samples
from tests.processes import serving, succeed
from tests.recipes import fitted


@pytest.mark.parametrize(
    ("text", "notation", "value"),
    [
        ("1,234.5", "unstated", 1234.5),
        ("1,234,567", "unstated", 1234567),
        ("12,34,567", "unstated", 1234567),
        ("1,234", "point", 1234),
        ("1,234", "comma", 1.234),
        ("1,234", "unstated", None),
        ("1.234,5", "comma", 1234.5),
        ("1\xa0234,5 €", "comma", 1234.5),
        ("1.25", "comma", None),
        ("1'234.5", "point", 1234.5),
        ("($1,200.50)", "point", -1200.5),
        ("-$3", "point", -3),
        ("12.5%", "point", 0.125),
        ("\N{MINUS SIGN}2", "point", -2),
        ("\uff12\uff0e\uff15", "point", 2.5),
        ("TRUE", "point", 1),
        ("No", "point", 0),
        ("1_000", "point", None),
        ("3 cm", "point", None),
    ],
)
def test_a_number_is_read_as_a_spreadsheet_shows_it(text, notation, value):
    assert parse_number(text, notation) == value


@given(
    st.datetimes(datetime(1970, 1, 1), datetime(2068, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y"])
    | st.sampled_from(["%B %d, %Y", "%d %b %Y", "%a, %d %b %Y"]),
    st.sampled_from([" %H:%M:%S", "T%H:%M:%S.000Z", " %I:%M:%S %p", " %H:%M:%S+00:00"]),
)
def test_a_date_is_the_same_in_any_spelling(moment, day, time):
    seconds = 86_400 * parse_date(moment.strftime(day + time), day_first=day != "%m/%d/%y")
    assert round(seconds) == int(moment.replace(tzinfo=UTC).timestamp())


def test_a_zone_moves_the_time():
    assert parse_date("1970-01-02T01:30-04:30", None) == 1.25


def load(tmp_path, columns, **asked):
    source = open_path(samples.write_table(tmp_path / "t.csv", columns), "train")
    return load_dataset(source, Columns(**asked))


def test_the_rule_gives_numbers_then_flags_then_categories(tmp_path):
    columns = {"site": ["North", "north ", "South", "?"], "age": [10, "n/a", 30, 50]}
    data = load(tmp_path, columns | {"label": list("abab")})
    assert data.samples(data.spec).tolist() == [
        [10, 0, 0, 1, 0],
        [30, 1, 0, 1, 0],
        [30, 0, 0, 0, 1],
        [50, 0, 1, 0, 0],
    ]
    assert stack_rows([["Moon", 1]], data.spec).tolist() == [[1, 0, 0.25, 0.5, 0.25]]


def test_an_empty_cell_is_refused_if_the_training_table_had_none(tmp_path):
    spec = load(tmp_path, {"a": [1.5, 2], "label": list("ab")}).spec
    with pytest.raises(InputError, match=r"item 1: column 'a' is missing.*no empty cell"):
        stack_rows([[1], [None]], spec)


def test_numbers_are_categories_on_request_and_arrays_hold_them_as_they_are(tmp_path):
    data = load(tmp_path, {"zip": [7, 30, 7], "label": list("abb")}, features=("zip:discrete",))
    for rows in ([["07"], [30.0]], np.array([[7], [30]])):
        [batch] = to_batches(rows, data.spec, 9)
        assert batch.tolist() == [[0, 1], [1, 0]]


def test_a_files_own_order_of_day_and_month_comes_before_the_models(tmp_path):
    spec = load(tmp_path, {"day": ["25/01/1970", "01/02/1970"], "label": list("ab")}).spec
    for cells, days in ((["02/01/1970"], [1]), (["02/01/1970", "01/25/1970"], [31, 24])):
        source = open_path(samples.write_table(tmp_path / "u.csv", {"day": cells}), "test")
        assert Reader.bind(source, spec).read(source.head).ravel().tolist() == days
        assert stack_rows([[cell] for cell in cells], spec).ravel().tolist() == days


def test_every_road_takes_the_same_raw_rows(tmp_path):
    data = load(tmp_path, samples.mixed_rows(150))
    assert data.roles["name"] == "identifier"
    assert data.spec.dates[0].cycles == (7, 365.2425)
    Store(tmp_path).publish("m", fitted(data, {"encoder": "linear"}).files)
    model = npga.load("m", models=tmp_path)

    columns = samples.mixed_rows(30, seed=1)
    columns["site"][0] = "Moon"
    table = samples.write_table(tmp_path / "new.csv", columns)
    succeed("encode", "m", table, "--out", tmp_path / "codes.npy", "--models", tmp_path)
    expected = np.load(tmp_path / "codes.npy")
    typed = list(csv.DictReader(table.read_text().splitlines()))
    frame = pd.read_csv(table, parse_dates=["seen"], dayfirst=True)
    assert [p["label"] for p in model.classify(frame)][1:] == list(columns["label"][1:])
    with serving(tmp_path) as server, npga.Client(server.url) as client:
        answer = server.http.post("/encode", json={"rows": typed}).json()["codes"]
        np.testing.assert_allclose(answer, expected, atol=1e-5)
        cells = [[row[name] for name in model.spec.columns] for row in typed]
        [wanted] = server.http.get("/v2/models/m").json()["inputs"]
        tensor = wanted | {"shape": [30, *wanted["shape"][1:]], "data": cells}
        answer = server.http.post("/v2/models/m/infer", json={"inputs": [tensor]}).json()
        np.testing.assert_allclose(answer["outputs"][0]["data"], expected.ravel(), atol=1e-5)
        for rows in (typed, frame, frame.convert_dtypes(), frame.to_dict("records")):
            np.testing.assert_allclose(model.encode(rows), expected, atol=1e-5)
            np.testing.assert_allclose(client.encode(rows), expected, atol=1e-5)
        with pytest.raises(InputError, match="'site' takes text"):
            client.encode(np.ones((1, 4)))
