"""JSON records, in one list or one to a line, as columns of text. Label Studio's tasks are such."""

import math
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import batched
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic_core import from_json, to_json

from npga.errors import InputError
from npga.inputs.delimited import open_text
from npga.inputs.sources import CHUNK_ROWS, Source


def open_records(path: Path) -> Source:
    """Lines are streamed, and a list is held in memory."""
    with path.open("rb") as file:
        is_list = re.match(rb"[^{\[]*\[", file.read(1024)) is not None
    records = (
        cache(lambda: list(_records(path, True))) if is_list else partial(_records, path, False)
    )
    names = list({name: None for record in records() for name in record})

    def read() -> Iterator[tuple[pa.RecordBatch, None]]:
        for some in batched(records(), 4 * CHUNK_ROWS, strict=False):
            yield pa.record_batch({n: [_as_text(r.get(n)) for r in some] for n in names}), None

    return Source(str(path), read, path.parent)


def _records(path: Path, is_list: bool) -> Iterator[dict[str, Any]]:
    number = 1
    try:
        with open_text(path) as file:
            lines = (from_json(line) for line in file if line.strip())
            for record in from_json(file.read()) if is_list else lines:
                yield _from_task(record) if "annotations" in record else dict(record.items())
                number += 1
    except ValueError as error:
        raise InputError(f"{path}, record {number}, cannot be read as JSON: {error}") from None
    except AttributeError, TypeError, LookupError:
        raise InputError(f"{path}, record {number}: each must map columns to values") from None


def _from_task(task: dict[str, Any]) -> dict[str, Any]:
    """A task's data, and the choices of the last annotation that was not cancelled."""
    if not isinstance(task.get("data"), dict):
        return task
    kept = [each for each in task["annotations"] if not each.get("was_cancelled")]
    results = (result for result in (kept[-1]["result"] if kept else ()) if "value" in result)
    choices = {r["from_name"]: r["value"]["choices"] for r in results if "choices" in r["value"]}
    return {"id": task.get("id"), **task["data"], **choices}


def _as_text(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, float) and math.isnan(value):
        return ""
    if value is None or isinstance(value, str):
        return (value or "").strip()
    return to_json(value).decode()
