"""CSV and TSV files as people save them, streamed as columns of text."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.csv

from npga.errors import InputError
from npga.inputs.grids import HEAD_LINES, find_header, notation_of, tidied
from npga.inputs.sources import Source
from npga.inputs.values import Notation

_QUOTED = r'"(?:[^"]++|"")*+"'


@dataclass(frozen=True)
class Layout:
    """How a file was written, judged by its first lines."""

    delimiter: str
    header: list[str]
    header_line: int
    notation: Notation
    line_bytes: int


def open_text(path: Path) -> IO[str]:
    """UTF-8, or the UTF-16 that Excel calls Unicode Text."""
    with path.open("rb") as file:
        return path.open(encoding=json.detect_encoding(file.read(4)), newline="")


def open_delimited(path: Path) -> Source:
    layout = sniff(path)
    return Source(
        str(path),
        lambda: ((table, None) for table in read_delimited(path, layout)),
        path.parent,
        layout.notation,
    )


def sniff(path: Path) -> Layout:
    """Find the separator, the header below any title, and the decimal mark."""
    try:
        with open_text(path) as file:
            lines = list(islice(file, HEAD_LINES))
        parsed = {mark: _parse(lines, mark) for mark in "\t;|,"}
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path} cannot be read: {error}; is a quote left open?") from None
    if not parsed[","]:
        raise InputError(f"{path} is empty")
    delimiter = max(parsed, key=lambda mark: _regularity(parsed[mark]))
    rows = parsed[delimiter]
    line, header = find_header(rows, str(path))
    cells = [cell for number, row in rows.items() if number > line for cell in row]
    return Layout(
        delimiter, header, line, notation_of(cells, delimiter == ";"), max(map(len, lines))
    )


def read_delimited(path: Path, layout: Layout) -> Iterator[pa.RecordBatch]:
    """The rows below the header, trimmed, without the blank ones."""
    return tidied(_read_blocks(path, layout), str(path))


def _read_blocks(path: Path, layout: Layout) -> Iterator[pa.RecordBatch]:
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t\x1a{layout.delimiter}"):
            return "skip"
        ragged.append(row)
        return "error"

    names = layout.header
    try:
        with open_text(path) as file:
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
