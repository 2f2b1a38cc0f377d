"""Something for a newcomer to send. It is made from the rule alone, never from training data."""

import base64
import io
from importlib.resources import files
from typing import Any

import numpy as np
from PIL import Image

from npga.inputs.pixels import takes_eight_bits
from npga.inputs.rows import as_cells
from npga.inputs.spec import ImageSpec, InputSpec, RowSpec
from npga.runtime.model import Model


def sample(spec: InputSpec) -> dict[str, list[Any]]:
    """One sample, as the JSON body of /encode."""
    if isinstance(spec, RowSpec):
        return {"rows": [dict(zip(spec.columns, _row(spec), strict=True))]}
    media_type, file = _image(spec)
    return {
        "images": [f"data:{media_type};base64,{base64.b64encode(file).decode()}"] * len(spec.views)
    }


def fill_in(document: dict[str, Any], model: Model) -> None:
    """Give each inference route of the OpenAPI document a request that this model answers."""
    body = sample(model.spec)
    elements = body.get("images") or list(body["rows"][0].values())
    tensor = {"name": "x", "datatype": "BYTES", "shape": [1, len(elements)], "data": elements}
    bodies: dict[str, Any] = {"encode": body, "classify": body, "infer": {"inputs": [tensor]}}
    if "images" in body:
        bodies["embeddings"] = {"model": model.name, "input": elements}
    named = {"name": model.name, "model": model.name, "version": str(model.version)}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "path":
                    parameter["example"] = named[parameter["name"]]
            if example := bodies.get(path.rpartition("/")[2]):
                operation["requestBody"]["content"]["application/json"]["example"] = example


def _row(spec: RowSpec) -> list[Any]:
    values = np.zeros((1, len(spec.columns)))
    values[0, spec.numeric] = spec.fill or spec.centre or 0
    return as_cells(values, spec)[0]


def _image(spec: ImageSpec) -> tuple[str, bytes]:
    """A drawn digit, with the bands and the range that the model reads."""
    digit, rule = (files("npga") / "cli/digit.png").read_bytes(), spec.decoding
    if takes_eight_bits(rule) and not rule.reads_bands:
        return "image/png", digit
    import tifffile

    values = np.asarray(Image.open(io.BytesIO(digit)))
    if rule.levels:
        values = np.interp(values, (0, 256), rule.levels).astype(np.float32)
    file = io.BytesIO()
    pages = np.stack([values] * (spec.channels if rule.reads_bands else 1))
    tifffile.imwrite(file, pages, photometric="minisblack", compression="zlib")
    return "image/tiff", file.getvalue()
