"""The samples that belong together, as the pictures of one object or patient do."""

import numpy as np

from npga.inputs.cells import names
from npga.inputs.folders import SUBFOLDER
from npga.inputs.names import fold
from npga.inputs.sources import Source
from npga.inputs.spec import Array


def groups_in(source: Source, column: str) -> Array:
    """A number for each row. Spellings that may mean one group share it, which can do no harm."""
    cells = [cell for chunk in source.chunks() for cell in names(source, chunk, column)]
    if column != SUBFOLDER and "" in cells:
        raise source.error(cells.index(""), f"the group column {column!r} is empty")
    folded = {cell: fold(cell) for cell in set(cells)}
    numbers: dict[str | int, int] = {
        name: i for i, name in enumerate(sorted(set(folded.values()) - {""}))
    }
    # An image that lies in no subfolder is a group of its own.
    keys = (folded[cell] or row for row, cell in enumerate(cells))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
