"""What training learns of a table's feature columns."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from npga.errors import InputError
from npga.inputs.cells import count_cells, day_first_in, holds_only_numbers
from npga.inputs.dates import is_date
from npga.inputs.names import fold
from npga.inputs.sources import Source
from npga.inputs.spec import Array, Categories, Dates, RowSpec
from npga.inputs.values import Notation, category_of, is_missing, parse_number
from npga.training.targets.base import Observed

_BLUR = 1e-3
"""The share of a column's spread by which float32 may round it."""
_SCREENED_ROWS = 2000
_MOST_CATEGORIES = 128
_FEW = 20
"""So few different cells are categories, even where most of them are numbers."""
_CYCLES = (1.0, 7.0, 365.2425)
_QUANTITY = re.compile(r"\W{0,3}\d[\d.,' ]*(e[-+]?\d+)? ?[^\d\s]{0,6}", re.IGNORECASE)


def text_columns(source: Source, columns: Sequence[str], discrete: Collection[str]) -> RowSpec:
    """Which columns hold categories or dates, and not numbers."""
    suspects = [n for n in columns if n in discrete or not holds_only_numbers(source, n)]
    categories, dates = [], []
    for name, counts in count_cells(source, suspects).items():
        kind = "discrete" if name in discrete else kind_of(counts, source.notation)
        if kind == "discrete":
            categories.append(_categories(name, counts))
        elif kind == "date":
            dates.append(Dates(column=name, day_first=day_first_in(source, name)))
    return RowSpec(columns=tuple(columns), categories=tuple(categories), dates=tuple(dates))


def kind_of(counts: Mapping[str, int], notation: Notation) -> str:
    """Numbers and dates with some faulty cells keep their kind, so that those are refused."""
    filled = {cell: count for cell, count in counts.items() if not is_missing(cell)}
    some = list(filled)[:: max(1, len(filled) // _SCREENED_ROWS)]
    other = [cell for cell in some if parse_number(cell, notation) is None]
    if not other:
        return "number"
    if 2 * sum(map(is_date, other)) > len(some):
        return "date"
    if len(filled) <= min(_FEW, sum(filled.values()) / 5):
        return "discrete"
    words = [cell for cell in other if not _QUANTITY.fullmatch(cell)]
    return "discrete" if 2 * len(words) >= len(some) or len(words) > _FEW else "number"


def spec_of_rows(values: Array, kinds: RowSpec) -> RowSpec:
    """Add what the numbers show: their gaps, their offsets and the dates' cycles."""
    numeric = kinds.numeric
    gaps = sum(np.isnan(values[at : at + 4096]).sum(axis=0) for at in range(0, len(values), 4096))
    some = values[:: max(1, len(values) // _SCREENED_ROWS)].astype(np.float64)
    middle, centre = np.reshape([_typical(some[:, i]) for i in numeric], (-1, 2)).T
    gapped = [i for i in numeric if np.asarray(gaps)[i]]
    has_gaps = gapped or any("" in each.names for each in kinds.categories)
    common = [i for i in gapped if np.asarray(gaps)[i] >= _least(len(values))]
    dates = (
        each.model_copy(update={"cycles": _cycles(values[:, kinds.columns.index(each.column)])})
        for each in kinds.dates
    )
    spec = RowSpec(
        columns=kinds.columns,
        centre=tuple(centre.tolist()) if centre.any() else (),
        fill=tuple(middle.tolist()) if has_gaps else (),
        flagged=tuple(kinds.columns[i] for i in common),
        dates=tuple(dates),
        categories=kinds.categories,
    )
    if not spec.shape[0]:
        raise InputError("no feature column holds numbers, dates, or categories that recur")
    return spec


def check_no_copy_of_label(
    rows: Array, columns: Sequence[str], label: Observed, allowed: Collection[str]
) -> None:
    """A column whose values map one to one onto the label's is the answer, not evidence for it."""
    labelled = np.flatnonzero(label.known)
    _, firsts, classes = np.unique(label.values[labelled], return_index=True, return_inverse=True)
    if len(firsts) < 2 or len(labelled) < 2 * len(firsts) + 4:  # Or chance could do it.
        return
    by_class, some = rows[labelled[firsts]], slice(_SCREENED_ROWS)
    suspects = _alike(rows[labelled[some]], by_class[classes[some]]).all(axis=0)
    for i in np.flatnonzero(suspects).tolist():
        one_each = len(np.unique(by_class[:, i])) == len(firsts)
        wanted = fold(columns[i]) in map(fold, allowed)
        if one_each and not wanted and _alike(rows[labelled, i], by_class[classes, i]).all():
            raise InputError(
                f"column {columns[i]!r} copies the label {label.target.name!r}, so a model would "
                f"learn nothing else; leave it out (--ignore), or keep it with --feature"
            )


def _alike(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | (np.isnan(a) & np.isnan(b)))


def _least(rows: int) -> int:
    """How often something must occur to get an input of its own."""
    return max(1, min(5, rows // 50))


def _categories(column: str, counts: Mapping[str, int]) -> Categories:
    named: Counter[str] = Counter()
    for cell, count in counts.items():
        named[category_of(cell)] += count
    ranked = sorted(named, key=lambda name: (-named[name], name))[:_MOST_CATEGORIES]
    least = _least(named.total())
    names = sorted(name for name in ranked if named[name] >= least)
    total = sum(named[name] for name in names)
    shares = tuple(named[name] / total for name in names)
    return Categories(column=column, names=tuple(names), shares=shares)


def _typical(column: Array) -> tuple[float, float]:
    """The median, and what to take off: float32 would round away how a timestamp varies."""
    if not len(known := column[np.isfinite(column)]):
        return 0, 0
    with np.errstate(all="ignore"):  # What is too large is refused when it is read.
        low, middle, high = np.quantile(known, [0.25, 0.5, 0.75])
        spread = high - low or np.ptp(known)
        blurred = np.spacing(np.float32(abs(middle))) > _BLUR * spread > 0
        return middle, middle if blurred and (known.astype(np.float32) != known).any() else 0


def _cycles(days: Array) -> tuple[float, ...]:
    """The day, the week and the year, where the dates go round them twice and vary within them."""
    if not len(known := days[np.isfinite(days)]):
        return ()
    spanned = (cycle for cycle in _CYCLES if np.ptp(known) >= 2 * cycle)
    return tuple(c for c in spanned if abs(np.exp(2j * np.pi * known / c).mean()) < 0.99)
