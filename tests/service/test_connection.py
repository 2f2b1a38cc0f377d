"""Answers are framed rightly however the caller uses its connection."""

import http.client
import io
import socket

import numpy as np
import pytest

from npga.inputs.arrays import read_npy
from tests.samples import saved


def request(image, version="1.1", header=""):
    head = f"POST /encode HTTP/{version}\r\nhost: npga\r\naccept: application/x-npy\r\n{header}"
    return f"{head}content-length: {len(image)}\r\n\r\n".encode() + image


def answers(server, sent):
    """Every answer's status and body, until the server closes the connection."""
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), timeout=10) as caller:
        caller.sendall(sent)
        stream = io.BytesIO(caller.makefile("rb").read())
    while line := stream.readline():
        length = int(http.client.parse_headers(stream)["content-length"])
        yield int(line.split()[1]), stream.read(length)


@pytest.mark.parametrize("last", [{"version": "1.0"}, {"header": "connection: close\r\n"}])
def test_pipelined_requests_are_answered_in_order(server, shapes, images, last):
    first, second = saved(images[0]), saved(images[1])
    sent = request(first) + request(b"no image") + request(second, **last)
    statuses, bodies = zip(*answers(server, sent), strict=True)
    assert statuses == (200, 422, 200)
    codes = np.concatenate([read_npy(bodies[0]), read_npy(bodies[2])])
    np.testing.assert_allclose(codes, shapes.encode(images[:2]), atol=1e-6)
