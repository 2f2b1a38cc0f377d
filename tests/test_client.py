import asyncio
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest

import npga
from tests import samples
from tests.processes import eventually, serving


def test_both_clients_give_the_models_answers(server, shapes, images):
    files = [samples.saved(image) for image in images]

    async def ask():
        async with npga.AsyncClient(server.url) as client:
            return await asyncio.gather(
                client.encode(files), client.encode(images, part="gain"), client.classify(files)
            )

    with npga.Client(server.url) as client:
        answers = client.encode(files), client.encode(images, part="gain"), client.classify(files)
        assert client.encode([]).shape == (0, 32)
    for codes, part, predictions in (answers, asyncio.run(ask())):
        np.testing.assert_array_equal(codes, shapes.encode(images))
        np.testing.assert_array_equal(part, codes[:, 16:])
        assert predictions == shapes.classify(images)


def test_many_threads_share_a_client_and_its_connections_stay_open(store, shapes, images):
    threads = 32
    with serving(store.root) as server, npga.Client(server.url) as client:
        port, together = httpx.URL(server.url).port, threading.Barrier(threads)
        client.refresh()
        # Each holds its connection until all have one.
        client._http.event_hooks["response"] = [lambda _response: together.wait(30)]
        with ThreadPoolExecutor(threads) as pool:
            codes = list(pool.map(lambda i: client.encode(images[i % 12][None]), range(threads)))
        peers = [c.raddr.port for c in psutil.Process().net_connections() if c.raddr]
        assert peers.count(port) == threads
    expected = shapes.encode(images)[np.arange(threads) % 12]
    np.testing.assert_allclose(np.concatenate(codes), expected, atol=1e-6)


def test_large_inputs_are_split_to_the_servers_limits_and_keep_their_order(store):
    x, columns = samples.rows(100)
    with serving(store.root, max_items=7, api_key="k") as server:
        with pytest.raises(npga.UnauthorizedError):
            npga.Client(server.url).encode(x)
        client = npga.Client(server.url, "rows", api_key="k")
        assert [p["label"] for p in client.classify(pd.DataFrame(columns))] == list(
            columns["label"]
        )
        x[60] = 3e38
        with pytest.raises(npga.InputError, match="item 60: the values are too large"):
            client.classify(x)
        with pytest.raises(npga.NotFoundError, match="no version 5"):
            npga.Client(server.url, "rows:5", api_key="k").encode(x)


def test_a_client_keeps_its_version_until_told_and_refuses_a_rebuilt_one(own_store, images):
    with serving(own_store.root) as server, npga.Client(server.url, "shapes") as client:
        first = client.encode(images)
        own_store.promote("shapes", 2)
        eventually(lambda: server.http.get("/models/shapes").json()["version"] == 2)
        np.testing.assert_array_equal(client.encode(images), first)
        assert client.refresh().version == 2
        assert not np.allclose(client.encode(images), first)

        shutil.copytree(
            own_store.root / "shapes/1", own_store.root / "shapes/2", dirs_exist_ok=True
        )
        eventually(
            lambda: (
                server.http.get("/models/shapes").json()["fingerprint"] != client.pin.fingerprint
            )
        )
        with pytest.raises(npga.FingerprintError):
            client.encode(images)


def test_a_port_that_refuses_is_a_typed_error(images):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(npga.UnavailableError, match="cannot reach"):
            npga.Client(f"http://127.0.0.1:{closed.getsockname()[1]}", retries=1).encode(images)
