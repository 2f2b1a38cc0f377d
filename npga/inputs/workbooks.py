"""One sheet of an Excel or OpenDocument workbook, as columns of text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import batched, chain, islice
from pathlib import Path

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from npga.errors import InputError, NotFoundError
from npga.inputs.grids import HEAD_LINES, find_header, notation_of, tidied
from npga.inputs.names import fold, listing
from npga.inputs.sources import CHUNK_ROWS, Source
from npga.inputs.splits import role_of

type Place = tuple[int, int]


def open_workbook(path: Path, split: str) -> Source:
    """The sheet that `split` names, or else the first with a table. It is held in memory."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            shown = [
                each.name
                for each in book.sheets_metadata
                if (each.typ, each.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            ]
            merges = path.suffix.lower() != ".ods"
            wanted = _candidates(shown, split, path)
            sheets = (book.get_sheet_by_name(name, load_merged_cells=merges) for name in wanted)
            if (sheet := _first_table(sheets)) is None:
                raise InputError(f"{path} is empty")
            head = chain.from_iterable(islice(sheet.iter_rows(), HEAD_LINES))
            notation = notation_of([cell for cell in head if isinstance(cell, str)])
            rows = _rows(sheet, sheet.merged_cell_ranges if merges else [], notation == "comma")
            batches = list(tidied(_below_header(rows, str(path)), str(path)))
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}") from None
    others = [name for name in shown if name != sheet.name]
    return Source(
        str(path),
        lambda: ((batch, None) for batch in batches),
        path.parent,
        notation if notation in ("comma", "point") else "unstated",
        left_out={f"other sheets than {sheet.name!r} (see --split)": others} if others else {},
    )


def _candidates(sheets: list[str], split: str, path: Path) -> list[str]:
    named = [name for name in sheets if fold(name) == fold(split)]
    alike = [name for name in sheets if role_of(name) and role_of(name) == role_of(split)]
    rest = [name for name in sheets if len(sheets) == 1 or not role_of(name)]
    if not (found := named or alike or (rest if split in ("train", "test") else [])):
        raise NotFoundError(
            f"{path} has no sheet {split!r}; choose with --split: {listing(sheets)}"
        )
    return found


def _first_table(sheets: Iterable[CalamineSheet]) -> CalamineSheet | None:
    """A cover sheet or a note has one row or one column. So may a list of images."""
    narrow = []
    for sheet in sheets:
        if min(sheet.height, sheet.width) > 1:
            return sheet
        narrow += [sheet] if sheet.height else []
    return max(narrow, key=lambda sheet: sheet.height, default=None)


def _rows(
    sheet: CalamineSheet, merged: list[tuple[Place, Place]], commas: bool
) -> Iterator[list[str]]:
    """A cell that is merged down its column stands for each of those rows."""
    first_column = sheet.start[1] if sheet.start else 0
    repeated = defaultdict(list)
    for (top, left), (bottom, right) in merged:
        if left == right and 0 <= left - first_column < sheet.width:
            for row in range(top + 1, min(bottom, sheet.total_height) + 1):
                repeated[row].append(left - first_column)
    above: list[str] = []
    for number, cells in enumerate(sheet.iter_rows()):
        texts = list(map(_as_text, cells))
        if commas:  # Numbers that were typed as text have them, so all must.
            texts = [
                t.replace(".", ",") if isinstance(c, float) else t
                for c, t in zip(cells, texts, strict=True)
            ]
        for column in repeated.get(number, ()):
            texts[column] = above[column]
        yield (above := texts)


def _below_header(rows: Iterator[list[str]], table: str) -> Iterator[pa.RecordBatch]:
    head = list(islice(rows, HEAD_LINES))
    line, names = find_header({i: row for i, row in enumerate(head, 1) if any(row)}, table)
    for some in batched(chain(head[line:], rows), 16 * CHUNK_ROWS, strict=False):
        yield pa.record_batch(list(map(list, zip(*some, strict=True))), names)


def _as_text(cell: object) -> str:
    """A workbook keeps every number as a float, and shows 1.0 as 1."""
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
