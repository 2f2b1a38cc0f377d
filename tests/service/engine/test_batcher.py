import io
from contextlib import ExitStack

import numpy as np

from npga_service.engine.admission import LEAST_ROWS
from tests.processes import eventually
from tests.samples import npy
from tests.service.callers import NPY, connect, fault, faulty, head, reply


def test_requests_that_wait_are_merged_yet_each_gets_its_own_answer(
    store, tmp_path, shapes, images
):
    shares = np.split(images[:10], [1, 3, 6])
    with faulty(store.root, tmp_path) as server, ExitStack() as stack:
        with fault(tmp_path / "inference"):
            callers = []
            for body in map(npy, shares):
                request = head(len(body), NPY, "accept: application/x-npy") + body
                callers.append(stack.enter_context(connect(server, request)))
            eventually(lambda: server.metric("npga_queue_rows") == LEAST_ROWS * len(shares))
        for caller, share in zip(callers, shares, strict=True):
            codes = np.load(io.BytesIO(reply(caller)[1]))
            np.testing.assert_allclose(codes, shapes.encode(share), atol=1e-6)
        alone = 1  # The request with which `fault` sees that all is well again.
        assert server.metric("npga_batch_rows_count") - alone < len(shares)
