"""The OpenAPI entries of the inference routes, which FastAPI does not see."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, TypeAdapter

from npga.runtime.predictions import Prediction
from npga_service.calls import PARAMETERS
from npga_service.oip import InferRequest


class Codes(BaseModel):
    model: str
    version: int
    codes: list[list[float]]


class Predictions(BaseModel):
    model: str
    version: int
    predictions: list[Prediction]


class Images(BaseModel, extra="forbid"):
    """Image files as base64 or data URIs. With several views, consecutive files make a sample."""

    images: list[str]


class Rows(BaseModel, extra="forbid"):
    """Numbers in the model's column order, or by column name."""

    rows: list[list[float] | dict[str, float]]


class Problem(BaseModel):
    """RFC 9457. `index` names the item of a batch that is at fault."""

    type: str
    title: str
    status: int
    detail: str
    index: int | None = None


class ProtocolError(BaseModel):
    error: str


def _ref(model: type[BaseModel]) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{model.__name__}"}


_BINARY = {"schema": {"type": "string", "format": "binary"}}
_FORM = {
    "type": "object",
    "required": ["files"],
    "properties": {"files": {"type": "array", "items": _BINARY["schema"]}},
}
_MEANINGS = {
    "model": "NAME or NAME:VERSION. Without it, the store's default.",
    "fingerprint": "Answer 409 unless the model has this fingerprint.",
    "part": "Only this part of the code: the label's or a factor's column name.",
}
ERRORS: dict[int | str, dict[str, Any]] = {
    "default": {
        "description": "An error. Under /v2 it has that protocol's form.",
        "content": {
            "application/problem+json": {"schema": _ref(Problem)},
            "application/json": {"schema": _ref(ProtocolError)},
        },
    }
}


def document_inference(api: FastAPI, secured: bool) -> None:
    generate = api.openapi

    def openapi() -> dict[str, Any]:
        if api.openapi_schema:
            return api.openapi_schema
        document = generate()
        for path in document["paths"].values():
            path["get"]["responses"].pop("422", None)  # Ours are problems, like any other error.
        document["paths"] = _inference_paths() | document["paths"]
        models = Codes | Predictions | Images | Rows | Problem | ProtocolError | InferRequest
        schemas = TypeAdapter(models).json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"] |= schemas["$defs"]
        if secured:
            document["components"]["securitySchemes"] = {
                "key": {"type": "http", "scheme": "bearer"}
            }
            document["security"] = [{"key": []}]
        return document

    api.openapi = openapi  # type: ignore[method-assign]


def _inference_paths() -> dict[str, Any]:
    bodies = {
        "multipart/form-data": {"schema": _FORM},
        "application/json": {"schema": {"anyOf": [_ref(Images), _ref(Rows)]}},
        "application/octet-stream": _BINARY,
        "image/*": _BINARY,
        "application/x-npy": _BINARY,
    }
    paths = {}
    for path, answer, summary in (
        ("/encode", Codes, "Codes for a batch"),
        ("/classify", Predictions, "The label and the factors for a batch"),
    ):
        query = [_parameter(name, "query") for name in PARAMETERS[path]]
        answers = {"application/json": {"schema": _ref(answer)}, "application/x-npy": _BINARY}
        paths[path] = _post("inference", summary, query, bodies, answers)
    for path, names in (
        ("/v2/models/{name}/infer", ["name"]),
        ("/v2/models/{name}/versions/{version}/infer", ["name", "version"]),
    ):
        paths[path] = _post(
            "Open Inference Protocol",
            "Infer",
            [_parameter(name, "path") for name in names],
            {"application/json": {"schema": _ref(InferRequest)}},
            {"application/json": {}, "application/octet-stream": _BINARY},
        )
    return paths


def _parameter(name: str, place: str) -> dict[str, Any]:
    about = {"description": _MEANINGS.get(name, ""), "schema": {"type": "string"}}
    return {"name": name, "in": place, "required": place == "path", **about}


def _post(
    tag: str, summary: str, parameters: list[Any], bodies: dict[str, Any], answers: dict[str, Any]
) -> dict[str, Any]:
    operation = {
        "tags": [tag],
        "summary": summary,
        "parameters": parameters,
        "requestBody": {"required": True, "content": bodies},
        "responses": {"200": {"description": "In the items' order.", "content": answers}, **ERRORS},
    }
    return {"post": operation}
