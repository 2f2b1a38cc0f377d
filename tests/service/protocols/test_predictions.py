"""Novelty, and every kind of label, on every protocol."""

import asyncio
import base64
import shutil

import numpy as np
import openai
import pytest
import tritonclient.grpc
import tritonclient.http
from playwright.sync_api import expect
from tritonclient.utils import InferenceServerException

import npga
from npga.errors import InputError
from npga.inputs.sources import Columns, from_arrays
from npga.store.versions import Store
from npga.training.data.loading import load_dataset
from npga.training.export.plain import export_backbone
from tests import backbones
from tests.processes import ROOT, serving
from tests.recipes import DENSE, fitted
from tests.samples import npy, pictures, saved
from tests.service.browser import browsing, needs_chromium

KINDS = {
    "classes": Columns(factors=("gain",)),
    "number": Columns(label="gain:continuous", ignore=("label",)),
    "several": Columns(label="label", more_labels=("gain:continuous",)),
    "no-label": Columns(unlabelled="no-label", ignore=("label", "gain")),
    "one-class": Columns(unlabelled="one-class", ignore=("label", "gain")),
}
NPY = {"content-type": "application/x-npy"}
BATCH = np.concatenate([pictures(24, seed=9)[0], np.full((1, 20, 20, 3), 255, np.uint8)])
FILES = list(map(saved, BATCH))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store, (x, values) = Store(tmp_path_factory.mktemp("kinds")), pictures(150)
    for name, columns in KINDS.items():
        data = load_dataset(from_arrays(name, x, values, Columns()), columns)
        store.publish(name, fitted(data, DENSE).files)
    backbone = backbones.saved(backbones.vit(), tmp_path_factory.mktemp("backbone"))
    store.publish("plain", export_backbone(backbone).files)
    shutil.copytree(ROOT / "tests/fixtures/format-1/shapes", store.root / "old")
    return store


@pytest.fixture(scope="module")
def server(store):
    with serving(store.root, grpc_port=0) as server:
        yield server


@pytest.fixture(params=[tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def infer(request, server):
    triton = request.param
    address = server.grpc if triton is tritonclient.grpc else server.url.removeprefix("http://")
    x = triton.InferInput("x", [len(FILES)], "BYTES").set_data_from_numpy(np.array(FILES, object))
    with triton.InferenceServerClient(address) as client:
        yield lambda name, **parameters: client.infer(name, [x], parameters=parameters)


def column(predictions, key):
    return [prediction[key] for prediction in predictions]


def local(store, name):
    return npga.load(name, models=store.root, device="cpu")


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("novelty", [None, 0.5])
def test_the_client_gives_what_the_loaded_model_does(server, store, name, novelty):
    with npga.Client(server.url, name) as client:
        found = client.classify(BATCH, novelty=novelty)
    assert found == local(store, name).classify(BATCH, novelty=novelty)
    assert column(found, "known") == [p["novelty"] <= (novelty or 0.95) for p in found]
    assert {True, False} == set(column(found, "known"))
    assert (found[0]["label"] is None) == (KINDS[name].unlabelled is not None)
    assert ("labels" in found[0]) == (name == "several")


def test_so_does_the_async_client(server):
    async def classify():
        async with npga.AsyncClient(server.url, "classes") as client:
            return await client.classify(BATCH, novelty=1)

    assert all(column(asyncio.run(classify()), "known"))


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("given", [{}, {"novelty": 0.5}, {"novelty": 0}, {"novelty": 1}])
def test_the_open_inference_protocol_has_novelty_and_known(infer, store, name, given):
    answer, expected = infer(name, **given), local(store, name).classify(BATCH, **given)
    for key in ("novelty", "known"):
        assert answer.as_numpy(key).tolist() == column(expected, key)
    if name == "number":
        np.testing.assert_allclose(answer.as_numpy("prediction"), column(expected, "label"))
    assert (answer.as_numpy("label") is not None) == (name in ("classes", "several"))


def test_its_threshold_may_be_in_the_query_and_its_answer_json(server):
    tensor = {"name": "x", "datatype": "UINT8", "shape": BATCH.shape, "data": BATCH.tolist()}
    body = {"inputs": [tensor], "outputs": [{"name": "known"}]}
    answer = server.http.post("/v2/models/classes/infer?novelty=1&proxy=own", json=body).json()
    assert answer["outputs"] == [
        {"name": "known", "datatype": "BOOL", "shape": [25], "data": [True] * 25}
    ]


@pytest.mark.parametrize("part", [None, "gain"])
def test_an_embedding_comes_with_its_novelty_if_a_threshold_is_given(server, store, part):
    model = local(store, "classes")
    files = [{"image": base64.b64encode(file).decode()} for file in FILES]
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        more = {"novelty": 0.5, "part": part}
        items = client.embeddings.create(model="classes", input=files, extra_body=more).data
    for key in ("novelty", "known"):
        expected = column(model.classify(BATCH, novelty=0.5), key)
        assert [getattr(item, key) for item in items] == expected
    codes = [item.embedding for item in items]
    np.testing.assert_allclose(codes, model.encode(BATCH, part=part), atol=1e-6)


@pytest.mark.parametrize("novelty", ["", "95", "-0.1", "nan", "high", True])
def test_a_threshold_that_is_no_share_is_refused(server, infer, novelty):
    answer = server.http.post("/classify", params={"novelty": novelty}, content=FILES[0])
    assert answer.json()["detail"] == "the novelty threshold must be from 0 to 1"
    with pytest.raises(InferenceServerException, match="from 0 to 1"):
        infer("classes", novelty=novelty)


def test_an_npy_answer_is_refused_where_it_cannot_say_what_was_asked(server):
    for query, words in (("classes&novelty=0.5", "accept JSON"), ("number", "no classes")):
        headers = NPY | {"accept": "application/x-npy"}
        answer = server.http.post(f"/classify?model={query}", content=npy(BATCH), headers=headers)
        assert answer.status_code == 422
        assert words in answer.json()["detail"]


def test_a_plain_backbone_gives_only_codes(server, store, infer):
    expected = local(store, "plain").encode(FILES)
    np.testing.assert_allclose(infer("plain").as_numpy("codes"), expected, atol=1e-5)
    with npga.Client(server.url, "plain") as client:
        np.testing.assert_allclose(client.encode(FILES), expected, atol=1e-5)
        with pytest.raises(InputError, match="plain backbone"):
            client.classify(FILES)
    assert server.http.get("/models/plain/report").status_code == 200


def test_a_format_1_model_has_no_novelty(server, infer):
    assert infer("old").as_numpy("known") is None
    with npga.Client(server.url, "old") as client:
        assert list(client.classify(BATCH)[0]) == [
            "label", "probability", "probabilities", "factors"
        ]  # fmt: skip
        with pytest.raises(InputError, match="gives no novelty"):
            client.classify(BATCH, novelty=0.5)


def test_each_label_is_described(server):
    about = {model["name"]: model for model in server.http.get("/models").json()["models"]}
    assert about["one-class"]["label"] is None
    assert column(about["several"]["more_labels"], "name") == ["gain"]


def test_novelty_is_counted_for_drift(server):
    series = ('npga_novelty_count{model="no-label"}', 'npga_novelty_bucket{le="0.95",model="no-l')
    before = np.array([server.metric(name) for name in series])
    with npga.Client(server.url, "no-label") as client:
        known = sum(column(client.classify(BATCH), "known"))
    assert list([server.metric(name) for name in series] - before) == [len(BATCH), known]


@needs_chromium
def test_the_page_shows_what_each_kind_gives(server, store):
    with browsing(base_url=server.url) as page:
        page.goto("/")
        for name in store.names():
            page.select_option("#model", name)
            page.click("#sample")
            expect(page.locator("#status")).to_have_text(f"1 of 1, by {name}:1", timeout=30_000)
            labelled = name in ("classes", "number", "several", "old")
            expect(page.locator("article h2")).to_have_count(int(labelled))
            expect(page.locator(".known, .unknown")).to_have_count(int(name in KINDS))
            expect(page.locator(".failure")).to_have_count(0)
