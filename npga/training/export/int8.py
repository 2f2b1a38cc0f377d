"""The check that an int8 graph must pass before it may stand in for the float32 one."""

from collections.abc import Mapping

import numpy as np

from npga.inputs.spec import Array
from npga.runtime.sessions import open_session
from npga.store.manifest import CLIPPED, Distance, Int8Gate
from npga.training.data.rows import at_most
from npga.training.ensemble import Ensemble
from npga.training.export import coarse

MEAN_DISTANCE = 0.03
WORST_DISTANCE = 0.10
AGREEMENT = 0.995
LEAST_ROWS = 500
_MOST_ROWS = 2000
_ODD_ROWS = 24


def check_for(ensemble: Ensemble, exact: bytes, rounded: bytes) -> Int8Gate:
    main = ensemble.main
    if main.encoder.int8_is_coarse:
        return coarse.check(main, rounded)
    samples = unseen_samples(main.context.data.samples(main.spec), main.final.scaled_on)
    return check(exact, rounded, samples, ensemble.parts)


def unseen_samples(samples: Array, scaled_on: Array) -> Array:
    """Rows that did not set the scales, with shifted and dimmed copies if they are too few."""
    random = np.random.default_rng(0)
    tested = samples[at_most(np.setdiff1d(np.arange(len(samples)), scaled_on), _MOST_ROWS)]
    copies = [tested]
    while len(copies) * len(tested) < LEAST_ROWS:
        shifted = np.roll(tested, tuple(random.integers(-1, 2, 2)), axis=(-3, -2))
        copies.append((shifted * random.uniform(0.9, 1)).round().astype(np.uint8))
    return np.concatenate(copies)


def check(exact: bytes, rounded: bytes, samples: Array, parts: Mapping[str, slice]) -> Int8Gate:
    """The worst distance is taken over images that are unlike any in training, too."""
    usual, samples = slice(len(samples)), np.concatenate([samples, _odd_images(samples)])
    wanted, found = _run(exact, samples), _run(rounded, samples)
    if CLIPPED in found:  # As the runtime answers.
        for name, output in wanted.items():
            found[name][found[CLIPPED]] = output[found[CLIPPED]]
    distances = {}
    for name, part in parts.items():
        spread = np.sqrt(wanted["codes"][usual, part].var(axis=0).sum()) + 1e-12
        relative = np.linalg.norm((found["codes"] - wanted["codes"])[:, part], axis=1) / spread
        distances[name] = Distance(mean=relative[usual].mean(), worst=relative.max())
    agreement = None  # A number moves with the codes, which are checked.
    if "probabilities" in wanted:
        labels, own = (run["probabilities"][usual].argmax(axis=1) for run in (wanted, found))
        agreement = float((labels == own).mean())
    close = all(d.mean <= MEAN_DISTANCE and d.worst <= WORST_DISTANCE for d in distances.values())
    passed = close and (agreement is None or agreement >= AGREEMENT)
    return Int8Gate(passed=passed, rows=usual.stop, agreement=agreement, distances=distances)


def _odd_images(samples: Array) -> Array:
    """Thresholded, inverted, flat and noisy."""
    some, random = samples[:_ODD_ROWS], np.random.default_rng(0)
    levels = np.linspace(0, 255, len(some)).reshape(-1, *[1] * (some.ndim - 1))
    noise = random.integers(0, 256, some.shape)
    odd = [255 * (some > some.mean()), 255 - some, levels + 0 * some, noise, 255 * (noise > 127)]
    return np.concatenate(odd).astype(np.uint8)


def _run(graph: bytes, samples: Array) -> dict[str, Array]:
    session = open_session(graph)
    batches = np.array_split(samples, -(-len(samples) // 64))
    runs = zip(*(session.run(None, {"x": batch}) for batch in batches), strict=True)
    names = (output.name for output in session.get_outputs())
    return dict(zip(names, map(np.concatenate, runs), strict=True))
