"""The parts of the OpenAPI document that FastAPI cannot see in a route's signature."""

from typing import Any

from pydantic import BaseModel, TypeAdapter

FILE = {"schema": {"type": "string", "format": "binary"}}


class Problem(BaseModel):
    """RFC 9457. `index` names the item of a batch that is at fault."""

    type: str
    title: str
    status: int
    detail: str
    index: int | None = None


def schema_of(shape: Any) -> dict[str, Any]:
    """A type as a media type's entry, with no reference to anything outside it."""
    schema = TypeAdapter(shape).json_schema()
    definitions = schema.pop("$defs", {})

    def inline(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(inline, node))
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inline(definitions[node["$ref"].rpartition("/")[2]])
        return {key: inline(value) for key, value in node.items()}

    return {"schema": inline(schema)}


def request_body(content: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": content}}


def errors(media_type: str, shape: Any) -> dict[int | str, dict[str, Any]]:
    return {"default": {"description": "An error.", "content": {media_type: schema_of(shape)}}}


PROBLEMS = errors("application/problem+json", Problem)
