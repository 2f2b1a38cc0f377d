"""What training learns of a table's feature columns."""

from collections.abc import Collection, Sequence

import numpy as np

from npga.errors import InputError
from npga.inputs.names import fold
from npga.inputs.spec import Array, RowSpec
from npga.training.targets.base import Observed

_BLUR = 1e-3
"""The share of a column's spread by which float32 may round it."""
_SCREENED_ROWS = 2000


def spec_of_rows(rows: Array, columns: Sequence[str]) -> RowSpec:
    """A column such as a timestamp is centred, or float32 would round away how it varies."""
    some = rows[:: max(1, len(rows) // _SCREENED_ROWS)].astype(np.float64)
    with np.errstate(all="ignore"):  # What is missing or too large is refused when it is read.
        low, middle, high = np.quantile(some, [0.25, 0.5, 0.75], axis=0)
        spread = np.where(high > low, high - low, np.ptp(some, axis=0))
        blurred = np.spacing(np.abs(middle).astype(np.float32)) > _BLUR * spread
        blurred &= (some.astype(np.float32) != some).any(axis=0)
    centre = np.where(blurred & (spread > 0), middle, 0)
    return RowSpec(columns=tuple(columns), centre=tuple(centre.tolist()) if centre.any() else ())


def check_no_copy_of_label(
    rows: Array, columns: Sequence[str], label: Observed, allowed: Collection[str]
) -> None:
    """A column whose values map one to one onto the label's is the answer, not evidence for it."""
    labelled = np.flatnonzero(label.known)
    _, firsts, classes = np.unique(label.values[labelled], return_index=True, return_inverse=True)
    if len(labelled) < 2 * len(firsts) + 4:  # In so few rows, chance can do it.
        return
    by_class, some = rows[labelled[firsts]], slice(_SCREENED_ROWS)
    suspects = (rows[labelled[some]] == by_class[classes[some]]).all(axis=0)
    for i in np.flatnonzero(suspects).tolist():
        one_each = len(np.unique(by_class[:, i])) == len(firsts)
        wanted = fold(columns[i]) in map(fold, allowed)
        if one_each and not wanted and (rows[labelled, i] == by_class[classes, i]).all():
            raise InputError(
                f"column {columns[i]!r} copies the label {label.target.name!r}, so a model would "
                f"learn nothing else; leave it out (--ignore), or keep it with --feature"
            )
