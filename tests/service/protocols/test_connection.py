"""Answers are framed rightly however callers use their connections, and none locks another out."""

import http.client
import io
import resource
import select
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest

from npga.inputs.arrays import read_npy
from tests.processes import NPGA, eventually, serving
from tests.samples import saved
from tests.service.callers import PNG, connect, encode, head, reply

NPY = "accept: application/x-npy"
HTTP2 = ("connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: AAMAAABk")


def request(image, *fields, **options):
    return head(len(image), NPY, *fields, **options) + image


def answers(server, sent):
    """Every answer's status and body, until the server closes the connection."""
    with connect(server, sent) as caller:
        stream = io.BytesIO(caller.makefile("rb").read())
    while line := stream.readline():
        length = int(http.client.parse_headers(stream)["content-length"])
        yield int(line.split()[1]), stream.read(length)


@pytest.mark.parametrize("offer", [(), HTTP2, ("connection: upgrade", "upgrade: websocket")])
@pytest.mark.parametrize(("version", "last"), [("1.0", ()), ("1.1", ("connection: close",))])
def test_pipelined_requests_are_answered_in_order(server, shapes, images, offer, version, last):
    first, second = saved(images[0]), saved(images[1])
    sent = request(first, *offer) + request(b"no image", *offer)
    sent += request(second, *last, version=version)
    statuses, bodies = zip(*answers(server, sent), strict=True)
    assert statuses == (200, 422, 200)
    codes = np.concatenate([read_npy(bodies[0]), read_npy(bodies[2])])
    np.testing.assert_allclose(codes, shapes.encode(images[:2]), atol=1e-6)


def test_an_offer_of_http2_is_declined_with_a_chunked_body_too(server):
    headers = dict(field.split(": ") for field in HTTP2)
    answer = server.http.post("/encode", content=iter([PNG[:50], PNG[50:]]), headers=headers)
    assert answer.json() == encode(server).json()


def test_a_short_answer_is_sent_in_one_write(server):
    [worker], requests = server.workers, 200
    with connect(server) as caller:
        before = worker.io_counters().write_count
        for _ in range(requests):
            caller.sendall(request(PNG))
            assert reply(caller)[0] == 200
        writes = worker.io_counters().write_count - before
    assert requests <= writes < 2 * requests


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (request(PNG, "cookie: " + "a" * 60_000), 200),
        (request(PNG, "cookie: " + "a" * 70_000), 431),
        (request(PNG, "cookie: " + "a" * 20_000_000), 431),
        (request(PNG, *["a: b"] * 20_000), 431),
        (b"GET /" + b"a" * 1_000_000, 431),
        (head(0).replace(b"content-length: 0", b"transfer-encoding: chunked")
         + b"1\r\na\r\n0\r\ntrailer: " + b"a" * 1_000_000, 431),
        (b"no request\r\n\r\n", 400),
        (b"CONNECT npga:80 HTTP/1.1\r\nhost: npga\r\n\r\n", 400),
    ],
    ids=["large", "larger", "huge", "many", "path", "trailer", "junk", "connect"],
)  # fmt: skip
def test_a_head_that_is_too_long_or_unreadable_gets_a_problem(server, sent, status):
    with connect(server, sent) as caller:
        answered, body = reply(caller)
    assert answered == status
    assert status != 431 or b"65,536 bytes" in body


def test_headers_have_a_time_limit_however_they_trickle(store):
    with serving(store.root, header_seconds=0.5) as server:
        with connect(server) as silent:
            assert silent.recv(1) == b""
        for earlier in (b"", request(PNG)):
            with connect(server, earlier) as caller:
                assert not earlier or reply(caller)[0] == 200
                caller.sendall(b"POST /encode HTTP/1.1\r\nslow: ")
                eventually(lambda: caller.send(b"a") and select.select([caller], [], [], 0)[0])
                assert reply(caller)[0] == 408


@pytest.mark.parametrize("file_limit", ["-Sn 256", "-n 256"])
def test_two_thousand_stalled_connections_lock_nobody_out(store, file_limit):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    command = ["sh", "-c", f'ulimit {file_limit}; exec "$@"', "sh", *NPGA, "serve"]
    stalls = [b"", b"POST /enc", head(len(PNG)) + PNG[:10], head(100_000) + PNG[:10]]
    patient = {"header_seconds": 600, "body_seconds": 600}
    with serving(store.root, command, **patient) as server, ExitStack() as stack:
        for i in range(2000):
            with suppress(ConnectionError):
                stack.enter_context(connect(server, stalls[i % 4]))
        assert [encode(server).status_code for _ in range(5)] == [200] * 5
        assert encode(server, "?model=shapes:2").status_code == 200
        held = server.workers[0].net_connections()
        held = sum(each.status == psutil.CONN_ESTABLISHED for each in held)
        assert held >= 2000 if "S" in file_limit else held < 256
