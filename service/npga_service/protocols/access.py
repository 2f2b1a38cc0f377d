"""The API key, which guards every protocol."""

import base64
import hashlib
import hmac
from contextlib import suppress

from pydantic import SecretStr

from npga.errors import UnauthorizedError


class Key:
    def __init__(self, key: SecretStr) -> None:
        self._expected = _digest(key.get_secret_value().encode())

    def check(self, authorization: bytes) -> None:
        """A bearer token or, so that a browser can open the page, the password of Basic."""
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() == b"basic":
            with suppress(ValueError):
                scheme, token = b"bearer", base64.b64decode(token).partition(b":")[2]
        matches = hmac.compare_digest(_digest(token.strip()), self._expected)
        if not (matches and scheme.lower() == b"bearer"):
            raise UnauthorizedError("send the API key as 'Authorization: Bearer KEY'")


def _digest(key: bytes) -> bytes:
    """Comparing hashes hides the key's length too."""
    return hashlib.sha256(key).digest()
