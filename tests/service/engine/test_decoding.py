import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.processes import serving
from tests.samples import saved
from tests.service.callers import PNG, encode

LARGE = saved(Image.new("RGBA", (4000, 4000), (200, 90, 30, 128)), compress_level=1)


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1])


def test_a_flood_of_large_images_takes_no_more_memory_than_the_budget(store, shapes):
    budget = 200_000_000
    with (
        serving(store.root, threads=6, decode_bytes=budget) as server,
        ThreadPoolExecutor(6) as pool,
    ):
        before = peak_bytes(server.workers[0])
        flood = [pool.submit(server.http.post, "/encode", content=LARGE) for _ in range(6)]
        assert encode(server).status_code == 200
        codes = [answer.result().json()["codes"][0] for answer in flood]
        assert peak_bytes(server.workers[0]) - before < budget
    np.testing.assert_allclose(codes, shapes.encode(LARGE).repeat(6, axis=0), atol=1e-6)


def test_large_and_small_images_keep_their_places(server, shapes, images):
    files = [saved(images[0]), LARGE, saved(images[1]), saved(Image.new("L", (1500, 1500), 9))]
    answer = server.http.post("/encode", files=[("files", file) for file in files])
    np.testing.assert_allclose(answer.json()["codes"], shapes.encode(files), atol=1e-6)


@pytest.mark.parametrize("bad", [LARGE[:5000], PNG[:60]], ids=["large", "small"])
def test_a_damaged_image_is_named_whatever_its_size(server, bad):
    answer = server.http.post("/encode", files=[("files", PNG)] * 5 + [("files", bad)])
    assert (answer.status_code, answer.json()["index"]) == (422, 5)
