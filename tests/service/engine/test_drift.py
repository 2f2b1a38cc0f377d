from collections import Counter

import numpy as np

from npga.store.versions import Store
from tests.processes import serving
from tests.recipes import fitted
from tests.samples import npy, table

NPY = {"content-type": "application/x-npy"}


def test_predictions_are_counted_in_a_bounded_number_of_series(tmp_path):
    labels = np.arange(1000) % 250
    x = np.random.default_rng(0).normal(size=(250, 8))[labels].astype(np.float32)
    x += np.random.default_rng(1).normal(0, 0.01, x.shape).astype(np.float32)
    data = table(x, [f'"{label:03}"' for label in labels])
    Store(tmp_path).publish("many", fitted(data, {"encoder": "linear", "steps": 1}).files)
    with serving(tmp_path) as server:
        server.http.post("/encode", content=npy(x), headers=NPY)
        assert server.metric("npga_predictions_total") == 0
        answer = server.http.post("/classify", content=npy(x), headers=NPY).json()
        counts = Counter(prediction["label"] for prediction in answer["predictions"])
        assert server.metric("npga_predictions_total") == 1000
        assert 50 < server.http.get("/metrics").text.count("npga_predictions_total{") <= 100
        first = r'npga_predictions_total{label="\"000\" to \"002\"",model="many"}'
        assert server.metric(first) == sum(counts[f'"00{i}"'] for i in range(3)) > 0
