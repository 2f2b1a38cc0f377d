"""What a model makes of the samples that it is sent, as metrics. A change in them is drift."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import batched

from npga.inputs.spec import Array
from npga.runtime.model import Model
from npga.store.manifest import NOVELTY
from npga_service import metrics

_SERIES = 100
"""For one model. With more classes, neighbours in the model's order share one."""
_NAME_LENGTH = 64


def observe(model: Model, outputs: Sequence[str], results: Sequence[Array]) -> None:
    if NOVELTY in outputs:
        metrics.NOVELTY.observe_all(results[outputs.index(NOVELTY)].tolist(), (model.name,))
    if "probabilities" in outputs:
        series = _series(model.manifest.classes)
        best = results[outputs.index("probabilities")].argmax(axis=1)
        for at, count in Counter(best.tolist()).items():
            metrics.PREDICTIONS.observe(count, (model.name, series[at]))


@lru_cache(64)
def _series(classes: tuple[str, ...]) -> list[str]:
    """The name under which each class is counted."""
    names = (name[:_NAME_LENGTH] for name in classes)
    groups = batched(names, math.ceil(len(classes) / _SERIES), strict=False)
    return [g[0] if len(g) == 1 else f"{g[0]} to {g[-1]}" for g in groups for _ in g]
