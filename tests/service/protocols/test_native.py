import base64
import gzip
import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import npga
from npga.inputs.arrays import read_npy
from npga.sklearn import NPGA
from tests.processes import serving
from tests.samples import npy, pictures, rows, saved

NPY = "application/x-npy"
PNG = saved(pictures(1)[0][0])


def body(media_type, content, **headers):
    return {"content": content, "headers": {"content-type": media_type, **headers}}


def forms(images):
    files = [saved(image) for image in images]
    text = [base64.b64encode(file).decode() for file in files]
    yield {"files": [("files", file) for file in files]}
    yield {"json": {"images": text}}
    yield {"json": {"images": [f"data:image/png;base64,{item}" for item in text]}}
    yield {"json": {"images": [base64.encodebytes(file).decode() for file in files]}}
    yield body(NPY, npy(images))
    yield body(NPY, gzip.compress(npy(images)), **{"content-encoding": "gzip"})
    yield body(NPY, zlib.compress(npy(images)), **{"content-encoding": "deflate"})
    members = b"".join(map(gzip.compress, (npy(images)[:99], b"", npy(images)[99:])))
    yield body(NPY, members, **{"content-encoding": "gzip"})
    if len(files) == 1:
        yield from (body(kind, files[0]) for kind in ("image/png", "application/octet-stream"))


@pytest.mark.parametrize("count", [1, 12])
def test_every_request_form_in_both_answer_forms(server, shapes, images, count):
    batch = images[:count]
    for form in forms(batch):
        answer = server.http.post("/encode", **form)
        assert answer.json().keys() == {"model", "version", "codes"}
        np.testing.assert_allclose(answer.json()["codes"], shapes.encode(batch), atol=1e-6)
        assert server.http.post("/classify", **form).json() == {
            "model": "shapes",
            "version": 1,
            "predictions": shapes.classify(batch),
        }
        form["headers"] = form.get("headers", {}) | {"accept": NPY}
        np.testing.assert_array_equal(
            read_npy(server.http.post("/encode", **form).content), shapes.encode(batch)
        )
        np.testing.assert_array_equal(
            read_npy(server.http.post("/classify", **form).content), shapes.probabilities(batch)
        )


@pytest.mark.parametrize(
    ("accept", "binary"),
    [
        ("*/*", False),
        (f"{NPY}, */*", True),
        (f"application/json, {NPY}", True),
        (f"{NPY};q=0", False),
        (f"{NPY};q=0.5, */*", False),
        (f"{NPY};q=0.5, application/*;q=0.4, */*", True),
        (f"application/json;q=0.95, {NPY}; Q=1.0", True),
        (f"application/json;charset=utf-8;q=1, {NPY};q=0.9", False),
        ("application/json;q=0, */*", True),
        (f"{NPY};q=high", False),
    ],
)
def test_the_answer_has_the_form_that_the_caller_prefers(server, accept, binary):
    answer = server.http.post("/encode", **body("image/png", PNG, accept=accept))
    assert answer.headers["content-type"] == (NPY if binary else "application/json")


def test_inference_routes_take_only_post(server):
    for path in ("/encode", "/classify", "/v2/models/shapes/infer"):
        answer = server.http.get(path)
        assert (answer.status_code, answer.headers["allow"]) == (405, "POST")


def test_answers_name_their_model_their_request_and_their_timings(server, shapes):
    headers = server.http.post(
        "/encode", **body("image/png", PNG, **{"x-request-id": "mine-1"})
    ).headers
    assert [headers[f"npga-{key}"] for key in ("model", "fingerprint", "precision")] == [
        "shapes:1",
        shapes.fingerprint,
        "int8",
    ]
    assert headers["x-request-id"] == "mine-1"
    assert [entry.split(";")[0] for entry in headers["server-timing"].split(", ")] == [
        "decode",
        "wait",
        "inference",
    ]
    assert (
        "<"
        not in server.http.get("/healthz", headers={"x-request-id": "<b>"}).headers["x-request-id"]
    )


def test_a_pinned_version_a_part_and_views(server, store, images):
    answer = server.http.post("/encode?model=shapes:2&part=gain", **body(NPY, npy(images))).json()
    assert answer["version"] == 2
    np.testing.assert_allclose(
        answer["codes"], npga.load(store.folder("shapes", 2)).encode(images)[:, 16:], atol=1e-6
    )
    pairs = server.http.post("/encode?model=stereo", **next(forms(images))).json()["codes"]
    np.testing.assert_allclose(
        pairs, npga.load(store.folder("stereo")).encode(images.reshape(6, 2, 20, 20, 3)), atol=1e-5
    )


def test_rows_by_position_and_by_name(server):
    x, columns = rows(6)
    named = [dict(zip("IHGFEDCBA", row[::-1], strict=True)) for row in x.tolist()]
    for items in (x.tolist(), named):
        predictions = server.http.post("/classify?model=rows", json={"rows": items}).json()[
            "predictions"
        ]
        assert [p["label"] for p in predictions] == list(columns["label"])


def as_rows(*items):
    return body("application/json", json.dumps({"rows": [[0] * 9, *items]}))


@pytest.mark.parametrize(
    ("path", "request_", "status", "cause", "index"),
    [
        ("/encode", {"files": [("files", PNG), ("files", PNG[:60])]}, 422, "cut short", 1),
        ("/encode", {"files": [("file", PNG)]}, 422, "form field 'files'", 0),
        ("/encode", body("multipart/form-data; boundary=x", b"--x\r\n"), 422, "multipart", None),
        ("/encode", body("image/png", b"SECRET"), 422, "not an image", 0),
        ("/encode", body("image/png", b""), 422, "empty", None),
        ("/encode", body("text/plain", PNG), 415, "Content-Type", None),
        (
            "/encode",
            body("image/png", PNG, **{"content-encoding": "br"}),
            415,
            "Content-Encoding",
            None,
        ),
        (
            "/encode",
            body("image/png", PNG, **{"content-encoding": "gzip"}),
            422,
            "not compressed",
            None,
        ),
        (
            "/encode",
            {"json": {"images": ["http://127.0.0.1/SECRET"]}},
            422,
            "URLs are not fetched",
            0,
        ),
        ("/encode", {"json": {"images": ["SECRET!"]}}, 422, "base64", 0),
        ("/encode", {"json": {"images": []}}, 422, "no items", None),
        ("/encode", {"json": {"rows": [[1]]}}, 422, '"images"', None),
        ("/encode", body("application/json", b'{"SECRET'), 422, "not valid JSON", None),
        ("/encode", body(NPY, npy(np.zeros((2, 7, 7)))), 422, "takes (N, 20, 20, 3)", None),
        ("/encode?part=x", body("image/png", PNG), 422, "its parts are", None),
        ("/encode?modle=rows", body("image/png", PNG), 422, "takes the parameters", None),
        ("/encode?model=absent", body("image/png", PNG), 404, "no model 'absent'", None),
        ("/encode?model=shapes:9", body("image/png", PNG), 404, "no version 9", None),
        ("/encode?model=../shapes", body("image/png", PNG), 422, "cannot name a model", None),
        ("/encode?model=shapes:../1", body("image/png", PNG), 422, "not a version", None),
        ("/encode?fingerprint=0", body("image/png", PNG), 409, "not comparable", None),
        ("/encode?model=stereo", body("image/png", PNG), 422, "2 consecutive images", None),
        ("/encode?model=rows", body("image/png", PNG), 422, "rows of numbers", None),
        ("/encode?model=rows", as_rows([0] * 8 + [float("nan")]), 422, "column 'i'", 1),
        ("/encode?model=rows", as_rows([0] * 8 + [None]), 422, "column 'i'", 1),
        ("/encode?model=rows", as_rows([0] * 8 + ["SECRET"]), 422, "column 'i'", 1),
        ("/encode?model=rows", as_rows([0] * 8), 422, "9 numbers", 1),
        ("/encode?model=rows", as_rows({"SECRET": 1}), 422, "column 'a'", 1),
        ("/encode?model=rows", as_rows([10**400] * 9), 422, "too large", 1),
        ("/classify?model=rows", as_rows([3e38] * 9), 422, "too large", 1),
        ("/absent", {}, 404, "Not Found", None),
    ],
)
def test_a_bad_request_gets_a_problem_that_names_the_cause(
    server, path, request_, status, cause, index
):
    answer = server.http.post(path, **request_)
    assert answer.headers["content-type"] == "application/problem+json"
    assert (answer.status_code, answer.json()["status"], answer.json().get("index")) == (
        status,
        status,
        index,
    )
    assert cause in answer.json()["detail"]
    assert "SECRET" not in answer.text + server.log.read_text()


def test_ordinary_large_input_is_within_the_default_limits(server, shapes, images):
    photo = saved(Image.fromarray(images[0]).resize((8000, 6000), Image.Resampling.NEAREST), "JPEG")
    assert (
        server.http.post("/classify", content=photo).json()["predictions"][0]["label"] == "across"
    )
    codes = server.http.post("/encode", files=[("files", PNG)] * 2000).json()["codes"]
    np.testing.assert_allclose(codes, shapes.encode([PNG] * 2000), atol=1e-6)


def test_each_of_many_concurrent_requests_gets_its_own_answer(server, shapes):
    images = pictures(700, seed=5)[0]
    expected = shapes.encode(images)

    def call(i):
        own = slice(i, i + 1 + i * 7 % 5)
        if i % 10 == 0:
            assert server.http.post("/encode", content=PNG[:60]).status_code == 422
        answer = server.http.post("/encode", **body(NPY, npy(images[own]), accept=NPY))
        np.testing.assert_allclose(read_npy(answer.content), expected[own], atol=1e-6)

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(call, range(600)))


DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=9)
        | st.dictionaries(st.sampled_from(["rows", "images", "a"]), inner)
    ),
)


@given(st.sampled_from(["shapes", "rows"]), st.sampled_from(["rows", "images"]), DOCUMENTS)
def test_no_json_document_is_a_server_error(server, model, key, document):
    answer = server.http.post(
        f"/encode?model={model}", **body("application/json", json.dumps({key: document}))
    )
    assert answer.status_code in (200, 413, 422)


@given(st.integers(0, 9), st.integers(0, 200), st.integers(0, 9), st.binary(max_size=6))
def test_no_damage_to_a_valid_body_is_a_server_error(server, images, form, at, cut, junk):
    request = server.http.build_request("POST", "/encode", **list(forms(images[:1]))[form])
    data, headers = (
        request.read(),
        {k: v for k, v in request.headers.items() if k != "content-length"},
    )
    answer = server.http.post(
        "/encode", content=data[:at] + junk + data[at + cut :], headers=headers
    )
    assert answer.status_code in (200, 413, 422)


def test_class_names_stay_text_in_the_json_answer(tmp_path):
    names = np.array(["100%", "%b", 'a "b", c', "\\\n\u00e9"])
    x = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    NPGA(steps=2, search=False).fit(x, names[np.arange(40) % 4]).save(tmp_path / "odd/1")
    with serving(tmp_path) as server:
        answer = server.http.post("/classify", json={"rows": x.tolist()}).json()
    assert answer["predictions"] == npga.load("odd", models=tmp_path).classify(x)
