"""A table's columns as text or as numbers."""

import io
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from npga.errors import InputError
from npga.inputs.dates import is_day_first, parse_date
from npga.inputs.images import is_image_file, is_image_name
from npga.inputs.rows import Parse, category_parser
from npga.inputs.sources import Chunk, Source
from npga.inputs.spec import Array, Categories
from npga.inputs.values import MISSING, parse_number

_MISSING = pa.array(sorted(MISSING))
_YEAR_LAST = r"^\D*\d\d?[-/. ]+\d\d?[-/. ]"
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"


def text(chunk: Chunk, name: str) -> list[str]:
    """A column as it was typed, with "" where a value is missing."""
    return list(_as_text(chunk, name).to_pylist())


def names(source: Source, chunk: Chunk, name: str) -> list[str]:
    """A column of class names, with each accent in one form however it was typed."""
    cells = _as_text(chunk, name)
    if (row := pc.index(pc.match_substring_regex(cells, r"[\r\n]"), True).as_py()) >= 0:
        cause = f"column {name!r} holds a line break; is a quote left open?"
        raise source.error(chunk.start + row, cause)
    return [unicodedata.normalize("NFC", cell) for cell in cells.to_pylist()]


def images(chunk: Chunk, name: str) -> list[str | bytes]:
    """A column of images: each a file's name, or its contents."""
    column = chunk.table.column(name)
    if not _holds_files(column.type):
        return list(text(chunk, name))
    files = pc.struct_field(column, "bytes") if pa.types.is_struct(column.type) else column
    return [data or path for data, path in zip(files.to_pylist(), text(chunk, name), strict=True)]


def holds_images(source: Source, name: str) -> bool:
    if name in source.image_columns or is_embedded(source, name):
        return True
    kind = source.head.table.schema.field(name).type
    if not (_holds_files(kind) or (str(kind).count("string") and not pa.types.is_nested(kind))):
        return False
    cells = [cell for cell in text(next(source.head.slices(50)), name) if cell]
    return 2 * sum(map(is_image_name, cells)) > len(cells)


def is_embedded(source: Source, name: str) -> bool:
    """Whether the column holds image files themselves."""
    if not _holds_files(source.head.table.schema.field(name).type):
        return False
    first = images(next(source.head.slices(8)), name)
    return any(isinstance(cell, bytes) and is_image_file(io.BytesIO(cell)) for cell in first)


def holds_only_numbers(source: Source, name: str) -> bool:
    """Whether the first rows hold some numbers, and nothing else but gaps."""
    values = _plain_numbers(source, source.head, name)
    return values is not None and not np.isnan(values).all()


def count_cells(source: Source, columns: Sequence[str]) -> dict[str, Counter[str]]:
    """How often each cell occurs in each of these columns."""
    counts: dict[str, Counter[str]] = {name: Counter() for name in columns}
    for chunk in source.chunks() if columns else ():
        for name, counter in counts.items():
            cells, times = (
                each.to_pylist() for each in _as_text(chunk, name).value_counts().flatten()
            )
            counter.update(dict(zip(cells, times, strict=True)))
    return counts


def day_first_in(source: Source, name: str) -> bool | None:
    """Whether the column's dates put the day first, if any of them shows it."""
    columns = (_as_text(chunk, name) for chunk in source.chunks())
    year_last = (each.filter(pc.match_substring_regex(each, _YEAR_LAST)) for each in columns)
    return is_day_first(cell for each in year_last for cell in each.unique().to_pylist())


def dates(source: Source, chunk: Chunk, name: str, day_first: bool | None) -> Array:
    """A column that must hold dates, as days since 1970 with NaN where one is missing."""
    cells, cause = _as_text(chunk, name), "it is not a date, or not in the order of the others"
    try:  # Arrow is quick, for ISO 8601 with no zone.
        return _floats(cells.cast(pa.timestamp("us")).cast(pa.int64())) / 86_400e6
    except pa.ArrowInvalid:
        values, faulty = _parse_each(cells, partial(parse_date, day_first=day_first))
    if faulty.any():
        row = int(faulty.argmax())
        try:
            parse_date(cells[row].as_py(), day_first)
        except InputError as error:
            cause = error.detail
        raise source.error(
            chunk.start + row, f"column {name!r} holds {cells[row].as_py()[:40]!r}, but {cause}"
        )
    return values


def places(chunk: Chunk, name: str, categories: Categories) -> Array:
    """Each cell's place among the categories, or NaN."""
    return _parse_each(_as_text(chunk, name), category_parser(categories))[0]


def parse_numbers(source: Source, chunk: Chunk, name: str) -> tuple[Array, Array]:
    """A column as float64 with NaN for all else, and a mask of the cells that hold other text."""
    if (values := _plain_numbers(source, chunk, name)) is not None:
        return values, np.zeros(len(values), bool)
    return _parse_each(_as_text(chunk, name), partial(parse_number, notation=source.notation))


def numbers(source: Source, chunk: Chunk, name: str) -> Array:
    """A column that must hold numbers, as float64 with NaN where one is missing."""
    values, is_text = parse_numbers(source, chunk, name)
    if (faulty := is_text | np.isinf(values)).any():
        row = int(faulty.argmax())
        mark = "comma" if source.notation == "comma" else "point"
        raise source.error(
            chunk.start + row,
            f"column {name!r} holds {text(chunk, name)[row][:40]!r}, which is not a number "
            f"(write it with a decimal {mark}, and no units or thousands separators; "
            f"if the column holds categories, train with --feature {name}:discrete)",
        )
    if source.notation in ("either", "likely point"):
        _refuse_thousands(source, chunk, name, values)
    return values


def _refuse_thousands(source: Source, chunk: Chunk, name: str, values: Array) -> None:
    """1.234 may be a thousand, among semicolons or beside whole numbers in the hundreds."""
    cells = _as_text(chunk, name)
    pointed = pc.match_substring(cells, ".").to_numpy(zero_copy_only=False)
    if not pc.all(pc.match_substring_regex(cells.filter(pointed), _THOUSANDS)).as_py():
        return
    plain = np.abs(values[~pointed & np.isfinite(values)])
    hundreds = len(plain) and plain.max() < 1000 and np.median(plain) >= 100
    if source.notation == "either" or (hundreds and np.median(np.abs(values[pointed])) < 100):
        row = int(pointed.argmax())
        raise source.error(
            chunk.start + row,
            f"in column {name!r}, the point in {cells[row]} may mark decimals or thousands; "
            "save the file without thousands separators, and with commas between its cells",
        )


def _plain_numbers(source: Source, chunk: Chunk, name: str) -> Array | None:
    """The short cut for a column that Arrow can parse by itself."""
    if _is_numeric((column := chunk.table.column(name)).type):
        return _floats(column)
    cells = _as_text(chunk, name)
    if source.notation == "comma":  # Here a point may group thousands, so it must not parse.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return _floats(cells)
    with suppress(pa.ArrowInvalid):
        return _floats(pc.if_else(pc.is_in(pc.utf8_lower(cells), _MISSING), None, cells))
    return None


def _parse_each(cells: pa.Array, parse: Parse) -> tuple[Array, Array]:
    """The values, with each different cell parsed once, and a mask of those that have none."""
    encoded, parsed = cells.dictionary_encode(), []
    for cell in encoded.dictionary.to_pylist():
        try:
            parsed.append(parse(cell))
        except InputError:
            parsed.append(None)
    faulty, indices = np.array([value is None for value in parsed]), encoded.indices.to_numpy()
    return np.array(parsed, np.float64)[indices], faulty[indices]


def _is_numeric(kind: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(check(kind) for check in checks)


def _holds_files(kind: pa.DataType) -> bool:
    """Bytes, or bytes and a path as Hugging Face keeps an image."""
    if pa.types.is_struct(kind):
        return {"bytes", "path"} <= set(kind.names)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _floats(column: pa.Array) -> Array:
    return np.asarray(pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _as_text(chunk: Chunk, name: str) -> pa.Array:
    column = chunk.table.column(name)
    if _holds_files(column.type) and pa.types.is_struct(column.type):
        column = pc.struct_field(column, "path")
    elif _holds_files(column.type):
        with suppress(pa.ArrowInvalid):  # Old writers keep text as bytes.
            return pc.fill_null(column.cast(pa.string()), "")
        column = pa.nulls(len(column))
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return pc.fill_null(pc.cast(column, pa.string()), "")
    except pa.ArrowException:
        raise InputError(f"column {name!r} holds {column.type}, not text or numbers") from None
