"""A table's cells as text or as numbers."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from npga.errors import InputError
from npga.inputs.images import is_image_name
from npga.inputs.sources import Chunk, Source
from npga.inputs.spec import Array

_MISSING = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"])
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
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


def holds_images(source: Source, name: str) -> bool:
    kind = str(source.head.table.schema.field(name).type)
    cells = [cell for cell in text(source.head, name)[:50] if cell] if "string" in kind else []
    return name in source.image_columns or 2 * sum(map(is_image_name, cells)) > len(cells)


def parse_numbers(source: Source, chunk: Chunk, name: str) -> tuple[Array, Array]:
    """A column as float64 with NaN for all else, and a mask of the cells that hold other text."""
    column = chunk.table.column(name)
    is_text = np.zeros(len(column), bool)
    if _is_numeric(column.type):
        return _floats(column), is_text
    cells = _as_text(chunk, name)
    if source.notation == "comma":  # Here a point may group thousands, so it must not parse.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    try:
        return _floats(cells), is_text
    except pa.ArrowInvalid:
        cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
        lower = pc.utf8_lower(cells)
        cells = pc.if_else(pc.equal(lower, "true"), "1", cells)
        cells = pc.if_else(pc.equal(lower, "false"), "0", cells)
        valid = pc.match_substring_regex(cells, _NUMBER)
        other = pc.invert(pc.or_(valid, pc.is_in(lower, _MISSING)))
        return _floats(pc.if_else(valid, cells, None)), other.to_numpy(zero_copy_only=False)


def numbers(source: Source, chunk: Chunk, name: str) -> Array:
    """A column that must hold numbers, as float64 with NaN where one is missing."""
    values, is_text = parse_numbers(source, chunk, name)
    if (faulty := is_text | np.isinf(values)).any():
        row = int(faulty.argmax())
        mark = "comma" if source.notation == "comma" else "point"
        raise source.error(
            chunk.start + row,
            f"column {name!r} holds {text(chunk, name)[row][:40]!r}, which is not a number "
            f"(write it with a decimal {mark}, and no units or thousands separators)",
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


def _is_numeric(kind: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(check(kind) for check in checks)


def _floats(column: pa.Array) -> Array:
    return np.asarray(pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _as_text(chunk: Chunk, name: str) -> pa.Array:
    column = chunk.table.column(name)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return pc.fill_null(pc.cast(column, pa.string()), "")
    except pa.ArrowException:
        raise InputError(f"column {name!r} holds {column.type}, not text or numbers") from None
