"""Errors as documents: RFC 9457, or under /v1 and /v2 those protocols' own forms."""

from http import HTTPStatus

import orjson

JSON, PROBLEM = b"application/json", b"application/problem+json"


def problem(
    path: str, status: int, kind: str, detail: str, index: int | None = None
) -> tuple[bytes, bytes]:
    """An error's media type and body."""
    detail = detail.encode(errors="replace").decode()
    message = detail if index is None else f"item {index}: {detail}"
    if path.startswith("/v1"):
        error = {"message": message, "type": kind, "param": None, "code": None}
        return JSON, orjson.dumps({"error": error})
    if path.startswith("/v2"):
        return JSON, orjson.dumps({"error": message})
    document = {
        "type": f"urn:npga:{kind}",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": detail,
    }
    return PROBLEM, orjson.dumps(document if index is None else document | {"index": index})
