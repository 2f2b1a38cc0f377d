"""Callers, well and badly behaved, and a server that a test can break."""

import http.client
import socket
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np

from tests.processes import serving
from tests.samples import npy, pictures, saved

PNG = saved(pictures(1)[0][0])
NPY = "content-type: application/x-npy"


def encode(server, query=""):
    """On a connection of its own, so that any worker may get it."""
    return server.http.post(f"/encode{query}", content=PNG, headers={"connection": "close"})


def head(length, *fields, version="1.1"):
    lines = [f"POST /encode HTTP/{version}", "host: npga", f"content-length: {length}", *fields]
    return "\r\n".join([*lines, "", ""]).encode()


def batch(rows):
    body = npy(np.zeros((rows, 20, 20, 3), np.uint8))
    return head(len(body), NPY) + body


def connect(server, sent=b""):
    caller = socket.create_connection(("127.0.0.1", server.http.base_url.port), timeout=60)
    caller.sendall(sent)
    return caller


def reply(caller):
    answer = http.client.HTTPResponse(caller)
    answer.begin()
    return answer.status, answer.read()


@contextmanager
def faulty(models, faults, **settings):
    """A server with the faults of `faulty.py`."""
    command = [sys.executable, "-P", Path(__file__).with_name("faulty.py"), "serve"]
    with (
        patch.dict("os.environ", FAULTS=str(faults)),
        serving(models, command, **{"threads": 1} | settings) as server,
    ):
        yield server


@contextmanager
def fault(switch):
    switch.touch()
    try:
        yield
    finally:
        switch.unlink()
