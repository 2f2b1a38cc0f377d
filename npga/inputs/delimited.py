"""CSV and TSV files as people save them, streamed as columns of text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from npga.errors import InputError

_HEAD_LINES = 200
_CELL_LINES = 1000
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Layout:
    """How a file was written, judged by its first lines."""

    delimiter: str
    header: list[str]
    header_line: int
    decimal_comma: bool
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
        raise InputError(f"{path} cannot be read as a table: {error}") from None
    if not parsed[","]:
        raise InputError(f"{path} is empty")
    delimiter = max(parsed, key=lambda mark: _regularity(parsed[mark]))
    rows = parsed[delimiter]
    line = _find_header(rows)
    if line is None:
        raise InputError(f"{path} has no header row that names each column")
    cells = [cell for number, row in rows.items() if number > line for cell in row]
    commas = [cell for cell in cells if _COMMA_NUMBER.fullmatch(cell)]
    # 1,234 alone could be a thousand. Semicolons settle it: they exist to free the comma.
    certain = delimiter == ";" or not all(map(_MAYBE_THOUSANDS.fullmatch, commas))
    points = sum("." in cell for cell in cells if _NUMBER.fullmatch(cell))
    decimal_comma = certain and len(commas) > points
    return Layout(delimiter, rows[line], line, decimal_comma, max(map(len, lines)))


def read_delimited(path: Path, layout: Layout) -> Iterator[pa.RecordBatch]:
    """The rows below the header, trimmed, without the blank ones."""
    last: list[str] = []
    for batch in map(_trimmed, _read_blocks(path, layout)):
        last = [column[-1].as_py() for column in batch.columns] if len(batch) else last
        yield batch
    if "" in last and _TOTAL.fullmatch(next(filter(None, last))):
        raise InputError(f"{path} ends in a row of totals, which is not a sample; remove it")


def _read_blocks(path: Path, layout: Layout) -> Iterator[pa.RecordBatch]:
    """Blocks are cut here, between quotes, because Arrow reads far ahead of a slow consumer."""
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
            block = max(1 << 20, 256 * layout.line_bytes)
            while text := "".join(file.readlines(block)):
                text += "".join(_rest_of_quote(file, text.count('"')))
                table = pyarrow.csv.read_csv(
                    pa.BufferReader(text.encode() + b"\n"),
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


def _rest_of_quote(lines: Iterator[str], quotes: int) -> Iterator[str]:
    """Lines up to the end of an open quoted cell. A lone inch mark opens none, hence the bound."""
    for _ in range(_CELL_LINES):
        if quotes % 2 == 0 or not (line := next(lines, "")):
            return
        quotes += line.count('"')
        yield line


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
            names = [name for name in row if name]
            counted = names == [str(i) for i in range(len(names))]  # As pandas names columns.
            return None if all(map(_NUMBER.fullmatch, names)) and not counted else line
    return None


def _trimmed(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
    trimmed = pa.RecordBatch.from_arrays(columns, schema=batch.schema)
    if not pc.any(pc.equal(columns[-1], "")).as_py():
        return trimmed
    return trimmed.filter(reduce(pc.or_, (pc.not_equal(column, "") for column in columns)))
