"""The rule for tables: raw rows to the graph's input.

On the way, a row is its `values`, one float64 for each column: a number, a date in days since
1970, or a category's place among the known ones. NaN stands for an empty cell or a new category.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from npga.errors import InputError
from npga.inputs.dates import as_iso, is_day_first, parse_date
from npga.inputs.names import fold
from npga.inputs.pixels import refuse
from npga.inputs.spec import Array, Categories, RowSpec
from npga.inputs.values import category_of, is_missing, parse_number

type Parse = Callable[[str], float | None]
_NUMBERS = (int, float, np.integer, np.floating, np.bool_, Decimal)
_NEW_CATEGORY = "\N{REPLACEMENT CHARACTER}"


def to_input(values: Array, spec: RowSpec) -> Array:
    """(N, D) float32: the numbers, then the flags of gaps, the dates' cycles and the categories."""
    numbers = values[:, spec.numeric] if spec.categories else values
    empty = np.isnan(numbers) if spec.fill else None
    if empty is not None:
        numbers = np.where(empty, np.array(spec.fill), numbers)
    with np.errstate(over="ignore"):
        centred = numbers - np.array(spec.centre) if spec.centre else numbers
        rows = centred.astype(np.float32, copy=False)
    if not (finite := np.isfinite(rows)).all():
        row, at = np.argwhere(~finite)[0].tolist()
        cause = "is infinite or too large"
        if np.isnan(rows[row, at]):
            cause = "is missing, and the model was trained on a table with no empty cell"
        raise InputError(f"column {spec.columns[spec.numeric[at]]!r} {cause}", row)
    if not (spec.flagged or spec.has_text):
        return rows
    place = {name: i for i, name in enumerate(spec.columns)}
    pieces = [rows, np.isnan(values[:, [place[name] for name in spec.flagged]])]
    for dates in spec.dates:
        turns = math.tau * values[:, [place[dates.column]]] / np.array(dates.cycles)
        pieces += [np.nan_to_num(np.cos(turns)), np.nan_to_num(np.sin(turns))]
    pieces += [_one_hot(values[:, [place[each.column]]], each) for each in spec.categories]
    return np.concatenate(pieces, axis=1, dtype=np.float32, casting="same_kind")


def category_parser(categories: Categories) -> Parse:
    places = {name: float(i) for i, name in enumerate(categories.names)}
    return lambda text: places.get(category_of(text), math.nan)


def values_of_array(batch: Array, spec: RowSpec) -> Array:
    """For an (N, columns) array of numbers."""
    if spec.centre and batch.dtype.kind == "f" and batch.dtype.itemsize < 8:
        column = spec.columns[spec.numeric[np.flatnonzero(spec.centre)[0]]]
        raise InputError(f"column {column!r} has too many digits for {batch.dtype}; use float64")
    for each in spec.categories:
        if all(parse_number(name, "point") is None for name in each.names if name):
            detail = f"column {each.column!r} takes text, so give rows or a frame, not an array"
            refuse(~np.isnan(batch[:, spec.columns.index(each.column)]), detail)
    return values_of_rows(batch.tolist(), spec) if spec.has_text else batch


def values_of_rows(rows: Sequence[Any], spec: RowSpec) -> Array:
    """For lists of cells in the model's column order, or mappings from column to cell."""
    if not spec.has_text and (plain := _plain(rows, spec)) is not None:
        return plain
    cells = [_in_order(row, spec, i) for i, row in enumerate(rows)]
    parsers = {each.column: category_parser(each) for each in spec.categories}
    for dates in spec.dates:
        at = spec.columns.index(dates.column)
        shown = is_day_first(row[at] for row in cells if isinstance(row[at], str))
        order = dates.day_first if shown is None else shown
        parsers[dates.column] = partial(parse_date, day_first=order)
    values = np.empty((len(rows), len(spec.columns)))
    for i, row in enumerate(cells):
        for at, (name, cell) in enumerate(zip(spec.columns, row, strict=True)):
            try:
                values[i, at] = _value(cell, parsers.get(name))
            except InputError as error:
                raise InputError(f"column {name!r}: {error.detail}", i) from None
    return values


def as_cells(values: Array, spec: RowSpec) -> list[list[Any]]:
    """Raw rows that have these values, in spellings that leave no doubt."""
    cells = np.where(np.isnan(values), np.array(None), values)
    for dates in spec.dates:
        at = spec.columns.index(dates.column)
        cells[:, at] = [None if days is None else as_iso(days) for days in cells[:, at]]
    for each in spec.categories:
        at = spec.columns.index(each.column)
        cells[:, at] = [_NEW_CATEGORY if i is None else each.names[int(i)] for i in cells[:, at]]
    return list(cells.tolist())


def _one_hot(places: Array, categories: Categories) -> Array:
    known = places == np.arange(len(categories.names))
    return np.where(np.isnan(places), np.array(categories.shares, np.float32), known)


def _plain(rows: Sequence[Any], spec: RowSpec) -> Array | None:
    """The short cut for rows of nothing but numbers."""
    try:
        lists = [[r[c] for c in spec.columns] if isinstance(r, Mapping) else r for r in rows]
        sum(map(sum, lists))  # Arithmetic refuses text, which the conversion would parse.
        batch = np.array(lists, np.float64)
    except KeyError, TypeError, ValueError, OverflowError:
        return None
    return batch if batch.shape[1:] == (len(spec.columns),) else None


def _in_order(row: Any, spec: RowSpec, index: int) -> Sequence[Any]:
    if isinstance(row, Mapping):
        folded = {fold(str(name)): cell for name, cell in row.items()}
        try:
            return [row[name] if name in row else folded[fold(name)] for name in spec.columns]
        except KeyError:
            name = next(name for name in spec.columns if fold(name) not in folded)
            raise InputError(
                f"column {name!r} is missing; give null if it is empty", index
            ) from None
    if not isinstance(row, list | tuple | np.ndarray) or len(row) != len(spec.columns):
        what = "cells" if spec.has_text else "numbers"
        raise InputError(f"a row must hold {len(spec.columns)} {what}, one for each column", index)
    return list(row)


def _value(cell: Any, parse: Parse | None) -> float:
    """No message quotes the cell, since the service logs it."""
    if isinstance(cell, _NUMBERS):
        try:
            number = float(cell)
        except OverflowError:
            raise InputError("the number is too large") from None
        if parse is None:
            return number
    elif isinstance(cell, list | Mapping) or not (
        isinstance(cell, str | date | np.datetime64) or is_missing(str(cell))
    ):
        raise InputError("a cell must be a number, text or empty")
    value = parse(str(cell)) if parse else parse_number(str(cell), "unstated")
    if value is None:
        raise InputError(f"the cell is not a {'date' if parse else 'number'}")
    return value
