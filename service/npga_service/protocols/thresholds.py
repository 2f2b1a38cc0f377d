"""A caller's own threshold of novelty, which each protocol carries in its own way."""

import math
from typing import Annotated

from fastapi import Query

from npga.runtime.model import Model
from npga.runtime.predictions import check_novelty
from npga.store.manifest import KNOWN

Novelty = Annotated[
    str | None,
    Query(description=f"A sample is `known` up to this novelty, from 0 to 1. Without it, {KNOWN}."),
]


def read_threshold(model: Model, given: object) -> float:
    """From a number or its text. For None, the usual one."""
    try:
        number = None if given is None else float(str(given))
    except ValueError:
        number = math.nan
    return check_novelty(model.manifest, number)
