"""Lets the pages of listed origins call the service.

Starlette's middleware would wrap `send`, and so keep every answer off the quick path.
"""

from collections.abc import Collection

from npga_service.protocols.http.exchange import Exchange

_EXPOSED = b"npga-model, npga-fingerprint, npga-precision, retry-after, server-timing, x-request-id"


class Origins:
    def __init__(self, origins: Collection[str]) -> None:
        self._origins = {origin.encode() for origin in origins}

    def tag(self, exchange: Exchange) -> bool:
        """Returns whether this is a preflight that is granted. Such a request has no key."""
        headers, tags = exchange.headers, exchange.tags
        tags.append((b"vary", b"origin"))
        origin = b"*" if b"*" in self._origins else headers.get(b"origin", b"")
        if origin not in self._origins:
            return False
        tags.append((b"access-control-allow-origin", origin))
        if exchange.scope["method"] != "OPTIONS" or b"access-control-request-method" not in headers:
            tags.append((b"access-control-expose-headers", _EXPOSED))
            return False
        tags += [
            (b"access-control-allow-methods", b"GET, POST"),
            (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"*")),
            (b"access-control-max-age", b"600"),
        ]
        return True
