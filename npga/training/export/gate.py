"""The test that an int8 graph must pass before it may stand in for the float32 one."""

from collections.abc import Mapping

import numpy as np

from npga.inputs.spec import Array
from npga.runtime.sessions import open_session
from npga.store.manifest import Distance, Int8Gate
from npga.training.splits import at_most

MEAN_DISTANCE = 0.03
WORST_DISTANCE = 0.10
AGREEMENT = 0.995
LEAST_ROWS = 500
_MOST_ROWS = 2000


def unseen_samples(samples: Array, scaled_on: Array) -> Array:
    """Rows that did not set the scales, with shifted and dimmed copies if they are too few."""
    random = np.random.default_rng(0)
    tested = samples[at_most(np.setdiff1d(np.arange(len(samples)), scaled_on), _MOST_ROWS)]
    copies = [tested]
    while len(copies) * len(tested) < LEAST_ROWS:
        shifted = np.roll(tested, tuple(random.integers(-1, 2, 2)), axis=(-3, -2))
        copies.append((shifted * random.uniform(0.9, 1)).round().astype(np.uint8))
    return np.concatenate(copies)


def measure(exact: bytes, rounded: bytes, samples: Array, parts: Mapping[str, slice]) -> Int8Gate:
    (codes, probabilities), (int8_codes, int8_probabilities) = (
        _run(graph, samples) for graph in (exact, rounded)
    )
    distances = {}
    for name, part in parts.items():
        spread = np.sqrt(codes[:, part].var(axis=0).sum()) + 1e-12
        relative = np.linalg.norm(int8_codes[:, part] - codes[:, part], axis=1) / spread
        distances[name] = Distance(mean=relative.mean(), worst=relative.max())
    agreement = (probabilities.argmax(axis=1) == int8_probabilities.argmax(axis=1)).mean()
    close = all(d.mean <= MEAN_DISTANCE and d.worst <= WORST_DISTANCE for d in distances.values())
    return Int8Gate(
        passed=close and bool(agreement >= AGREEMENT),
        rows=len(samples),
        agreement=agreement,
        distances=distances,
    )


def _run(graph: bytes, samples: Array) -> list[Array]:
    session = open_session(graph)
    batches = np.array_split(samples, -(-len(samples) // 64))
    runs = [session.run(["codes", "probabilities"], {"x": batch}) for batch in batches]
    return [np.concatenate(pieces) for pieces in zip(*runs, strict=True)]
