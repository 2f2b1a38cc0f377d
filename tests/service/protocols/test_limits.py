import gzip
import json

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from npga.errors import LimitError
from npga_service.protocols.http.documents import parse_json
from npga_service.settings import Settings
from tests.processes import eventually, serving
from tests.samples import npy, saved
from tests.service.callers import PNG, connect, head, reply

KEY = {"authorization": "Bearer open-sesame"}
AUTHORIZED = "authorization: Bearer open-sesame"


@pytest.fixture(scope="module")
def guarded(store):
    limits = {
        "max_body_bytes": 200_000,
        "max_items": 5,
        "max_pixels": 10**4,
        "max_json_values": 999,
    }
    with serving(
        store.root, api_key="open-sesame", body_seconds=1, access_log=True, **limits
    ) as server:
        server.http.headers.update(KEY)
        yield server


def test_it_listens_on_loopback_by_default(server):
    assert server.url.startswith("http://127.0.0.1:")


def test_the_key_guards_all_but_the_health_checks(guarded):
    for path in ("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"):
        assert httpx.get(guarded.url + path).status_code == 200
    for path in ("/", "/docs", "/openapi.json", "/models", "/metrics", "/v2", "/v2/models/shapes"):
        assert httpx.get(guarded.url + path).status_code == 401
        assert guarded.http.get(path).status_code == 200
    assert httpx.get(guarded.url, auth=("anyone", "open-sesame")).status_code == 200
    for wrong in ("Bearer open", "Token open-sesame", "Basic !", "open-sesame"):
        assert httpx.get(guarded.url, headers={"authorization": wrong}).status_code == 401


def test_the_api_document_says_which_routes_need_the_key(guarded):
    paths = guarded.http.get("/openapi.json").json()["paths"]
    assert paths["/encode"]["post"]["security"] == paths["/models"]["get"]["security"]
    assert "security" not in paths["/healthz"]["get"]


def test_the_key_and_the_size_are_checked_before_the_body_is_read(guarded):
    with connect(guarded, head(100, "authorization: Bearer wrong")) as caller:
        assert reply(caller)[0] == 401
    with connect(guarded, head(10**12, AUTHORIZED)) as caller:
        assert reply(caller)[0] == 413


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"content": iter([bytes(150_000)] * 2)}, "200,000 bytes"),
        (
            {"content": gzip.compress(bytes(10**8)), "headers": {"content-encoding": "gzip"}},
            "200,000 bytes",
        ),
        ({"files": [("files", PNG)] * 6}, "5 items"),
        ({"json": {"images": [""] * 6}}, "5 items"),
        (
            {
                "content": npy(np.zeros((6, 20, 20, 3), np.uint8)),
                "headers": {"content-type": "application/x-npy"},
            },
            "5 items",
        ),
        ({"content": saved(Image.new("1", (101, 100)))}, "10,000 pixels"),
        ({"content": b"[" * 500, "headers": {"content-type": "application/json"}}, "nested deeper"),
        ({"json": {"images": [[0] * 1000]}}, "999 values"),
    ],
)
def test_input_past_a_limit_is_refused_with_the_limit(guarded, request_, cause):
    answer = guarded.http.post("/encode", **request_)
    assert answer.status_code == 413
    assert cause in answer.json()["detail"]


def depth(value):
    inner = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    )
    return 0 if inner is None else 1 + max(map(depth, inner), default=0)


TEXT = st.text('[]{}",\\a', max_size=6)


@given(
    st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner)).filter(
        lambda d: depth(d) > 1
    )
)
def test_json_depth_is_measured_exactly_whatever_the_strings_hold(document):
    data = json.dumps(document).encode()
    assert parse_json(data, Settings(max_json_depth=depth(document))) == document
    with pytest.raises(LimitError):
        parse_json(data, Settings(max_json_depth=depth(document) - 1))


def test_a_body_that_never_comes_gives_up_its_place(guarded):
    with connect(guarded, head(100, AUTHORIZED)) as caller:
        assert reply(caller)[0] == 408
        assert caller.recv(1) == b""


def test_the_log_is_json_and_holds_nothing_that_a_caller_sent(guarded):
    guarded.http.post(
        "/encode?model=SECRET", files={"files": ("SECRET.png", PNG)}, headers={"x-request-id": "r1"}
    )
    guarded.http.get("/SECRET")
    [entry] = eventually(lambda: [e for e in guarded.events("request") if e["id"] == "r1"])
    assert (entry["route"], entry["status"]) == ("/encode", 404)
    text = guarded.log.read_text()
    assert all(json.loads(line) for line in text.splitlines())
    assert "SECRET" not in text + guarded.http.get("/metrics").text
    assert "open-sesame" not in text
