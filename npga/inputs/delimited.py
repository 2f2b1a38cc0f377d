"""CSV and TSV files as people save them, streamed as columns of text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from npga.errors import InputError
from npga.inputs.images import is_image_name
from npga.inputs.sources import Notation

_HEAD_LINES = 200
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_POINT_NUMBER = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_QUOTED = r'"(?:[^"]++|"")*+"'


@dataclass(frozen=True)
class Layout:
    """How a file was written, judged by its first lines."""

    delimiter: str
    header: list[str]
    header_line: int
    notation: Notation
    line_bytes: int


def sniff(path: Path) -> Layout:
    """Find the separator, the header below any title, and the decimal mark."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(islice(file, _HEAD_LINES))
        parsed = {mark: _parse(lines, mark) for mark in "\t;|,"}
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path} cannot be read: {error}; is a quote left open?") from None
    if not parsed[","]:
        raise InputError(f"{path} is empty")
    delimiter = max(parsed, key=lambda mark: _regularity(parsed[mark]))
    rows = parsed[delimiter]
    line = _find_header(rows)
    if line is None or any(map(is_image_name, rows[line])):
        if line is None or len(rows[line]) > 1:
            raise InputError(f"{path} has no header row that names each column")
        return Layout(delimiter, ["image"], line - 1, "point", max(map(len, lines)))
    cells = [cell for number, row in rows.items() if number > line for cell in row]
    return Layout(delimiter, rows[line], line, _notation(cells, delimiter), max(map(len, lines)))


def read_delimited(path: Path, layout: Layout) -> Iterator[pa.RecordBatch]:
    """The rows below the header, trimmed, without the blank ones."""
    last: list[str] = []
    for batch in map(_trimmed, _read_blocks(path, layout)):
        last = [column[-1].as_py() for column in batch.columns] if len(batch) else last
        yield batch
    if "" in last and _TOTAL.fullmatch(next(filter(None, last))):
        raise InputError(f"{path} ends in a row of totals, which is not a sample; remove it")


def _read_blocks(path: Path, layout: Layout) -> Iterator[pa.RecordBatch]:
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t\x1a{layout.delimiter}"):
            return "skip"
        ragged.append(row)
        return "error"

    names = [name or f"Unnamed: {i}" for i, name in enumerate(layout.header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has more than one column called {repeated[0]!r}")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            list(islice(file, layout.header_line))
            for text in _whole_rows(file, layout, path):
                table = pyarrow.csv.read_csv(
                    pa.BufferReader(text.encode()),
                    pyarrow.csv.ReadOptions(
                        column_names=names, use_threads=False, block_size=8 * len(text) + 8
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=layout.delimiter,
                        newlines_in_values=True,
                        invalid_row_handler=on_ragged,
                    ),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                )
                yield from table.to_batches()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InputError(f"{path} cannot be read as a table: {error}") from None
        raise InputError(
            f"{path}: the row that starts {ragged[0].text[:40]!r} has "
            f"{ragged[0].actual_columns} cells, but the header has {len(names)}"
        ) from None


def _whole_rows(file: IO[str], layout: Layout, path: Path) -> Iterator[str]:
    """Blocks of text that end outside quotes, since Arrow would read far ahead by itself.

    A quote that is never closed would take the rows below it into one cell.
    """
    mark, size = re.escape(layout.delimiter), max(1 << 20, 256 * layout.line_bytes)
    rest = rf"[^{mark}\r\n]*+"
    cell = rf'(?: *+{_QUOTED} *+(?=[{mark}\r\n])|(?! *+"){rest}| *+"[^"\r\n]*+"{rest})'
    rows = re.compile(rf"(?:{cell}(?:{mark}{cell})*+[\r\n]++)*+")
    padded = re.compile(rf"(?<![^{mark}\r\n]) *+({_QUOTED})")
    left = ""
    while text := left + "".join(file.readlines(size)):
        text += "" if text[-1] in "\r\n" else "\n"
        whole = rows.match(text) if '"' in text else None
        text, left = (whole[0], text[whole.end() :]) if whole else (text, "")
        if not text:
            start = left.splitlines()[0][:40]
            raise InputError(f"{path}: the row that starts {start!r} leaves a quote open")
        yield padded.sub(r"\1", text) if ' "' in text else text


def _notation(cells: list[str], delimiter: str) -> Notation:
    commas = [cell for cell in cells if _COMMA_NUMBER.fullmatch(cell)]
    points = [cell for cell in cells if _POINT_NUMBER.fullmatch(cell)]
    # 1,234 alone could be a thousand. Semicolons settle it: they exist to free the comma.
    certain = delimiter == ";" or not all(map(_MAYBE_THOUSANDS.fullmatch, commas))
    if certain and len(commas) > len(points):
        return "comma"
    if not all(map(_MAYBE_THOUSANDS.fullmatch, points)):
        return "point"
    return "either" if delimiter == ";" else "likely point"


def _parse(lines: list[str], delimiter: str) -> dict[int, list[str]]:
    """The rows that are not blank, by the number of the line that ends each."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return {line: row for line, row in rows if any(row)}


def _regularity(rows: dict[int, list[str]]) -> tuple[float, bool]:
    """How many rows share one width above 1. Among files of one column, commas win."""
    widths = Counter(len(row) for row in rows.values())
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return (count if width > 1 else 0), width > 1


def _find_header(rows: dict[int, list[str]]) -> int | None:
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
