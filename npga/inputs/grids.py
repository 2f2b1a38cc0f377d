"""Cells as people lay them out in a spreadsheet: a title, a header, blank rows and totals."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from npga.errors import InputError
from npga.inputs.images import is_image_name
from npga.inputs.values import Notation, is_missing

HEAD_LINES = 200
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_COMMA_NUMBER = re.compile(r"[-+]?(\d*|\d{1,3}([.\s]\d{3})+),\d+([eE][-+]?\d+)?")
_POINT_NUMBER = re.compile(r"[-+]?(\d*|\d{1,3}([,\s']\d{2,3})+)\.\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


def find_header(rows: dict[int, list[str]], table: str) -> tuple[int, list[str]]:
    """The line that ends the header, and the columns' names. A list of images needs none."""
    line = _header_line(rows)
    if line is None or any(map(is_image_name, rows[line])):
        if line is None or len(rows[line]) > 1:
            raise InputError(f"{table} has no header row that names each column")
        return line - 1, ["image"]
    names = [name or f"Unnamed: {i}" for i, name in enumerate(rows[line])]
    check_distinct(names, table)
    below = {at: row for at, row in rows.items() if at > line and len(row) == len(names) > 1}
    if below and not "".join(below[min(below)]).strip("-="):  # A rule under the names.
        line = min(below)
    elif _starts_with_units(list(below.values())):
        raise InputError(f"{table} has a second header row, as of units; keep only the names")
    return line, names


def check_distinct(names: Iterable[str], table: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{table} has more than one column called {repeated[0]!r}")


def notation_of(cells: list[str], among_semicolons: bool = False) -> Notation:
    cells = [cell.strip("$€£¥₹%() \xa0") for cell in cells]
    commas = [cell for cell in cells if _COMMA_NUMBER.fullmatch(cell)]
    points = [cell for cell in cells if _POINT_NUMBER.fullmatch(cell)]
    # 1,234 alone could be a thousand. Semicolons settle it: they exist to free the comma.
    certain = among_semicolons or not all(map(_MAYBE_THOUSANDS.fullmatch, commas))
    if certain and len(commas) > len(points):
        return "comma"
    if not all(map(_MAYBE_THOUSANDS.fullmatch, points)):
        return "point"
    return "either" if among_semicolons else "likely point"


def tidied(batches: Iterable[pa.RecordBatch], table: str) -> Iterator[pa.RecordBatch]:
    """Rows of text, trimmed, without the blank ones."""
    last: list[str] = []
    for batch in map(_trimmed, batches):
        last = [column[-1].as_py() for column in batch.columns] if len(batch) else last
        yield batch
    if "" in last and _TOTAL.fullmatch(next(filter(None, last))):
        raise InputError(f"{table} ends in a row of totals, which is not a sample; remove it")


def _header_line(rows: dict[int, list[str]]) -> int | None:
    """The first row that names every column in use, bar a saved index at the left."""
    widths = Counter(len(row) for row in rows.values())
    width = max(widths, key=lambda width: (widths[width], width))
    full = {line: row for line, row in rows.items() if len(row) == width}
    used = [i for i in range(width) if 2 * sum(bool(row[i]) for row in full.values()) > len(full)]
    for line, row in full.items():
        if all(row[i] for i in used[1:]):
            return (
                None if _is_data(row, [other for other in full.values() if other != row]) else line
            )
    return None


def _starts_with_units(rows: list[list[str]]) -> bool:
    """Whether the first row has text above numbers, and nothing that a sample could have."""
    if len(rows) < 3 or any(_NUMBER.fullmatch(cell) or is_image_name(cell) for cell in rows[0]):
        return False
    columns = [(first, rest) for first, *rest in zip(*rows, strict=True) if not is_missing(first)]
    return bool(columns) and all(
        any(rest) and all(_NUMBER.fullmatch(cell) or is_missing(cell) for cell in rest)
        for _, rest in columns
    )


def _is_data(row: list[str], others: list[list[str]]) -> bool:
    """Whether each cell is a number, or a value that its column has again."""
    names = [name for name in row if name]
    if names == [str(i) for i in range(len(names))]:  # As pandas names columns.
        return False
    return all(
        not cell or _NUMBER.fullmatch(cell) or any(other[i] == cell for other in others)
        for i, cell in enumerate(row)
    )


def _trimmed(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
    trimmed = pa.RecordBatch.from_arrays(columns, schema=batch.schema)
    if not pc.any(pc.equal(columns[-1], "")).as_py():
        return trimmed
    return trimmed.filter(reduce(pc.or_, (pc.not_equal(column, "") for column in columns)))
