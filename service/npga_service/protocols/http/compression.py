"""Content-Encoding, undone a piece at a time so that a bomb is refused before it has gone off."""

import zlib
from collections.abc import Iterator

from npga.errors import InputError, MediaTypeError

PIECE_BYTES = 1 << 20
_INPUT_BYTES = 16 << 10
"""zlib copies what is left of its input at the end of each member, and members can be tiny."""
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Inflater:
    def __init__(self, encoding: bytes) -> None:
        if encoding not in (b"gzip", b"x-gzip", b"deflate"):
            raise MediaTypeError("Content-Encoding must be gzip or deflate")
        self._member = zlib.decompressobj(_GZIP_OR_ZLIB)

    def inflate(self, chunk: bytes) -> Iterator[bytes]:
        try:
            for at in range(0, len(chunk), _INPUT_BYTES):
                yield from self._inflate(chunk[at : at + _INPUT_BYTES])
        except zlib.error:
            raise InputError("the body is not compressed as its Content-Encoding says") from None

    def finish(self) -> None:
        if not self._member.eof:
            raise InputError("the compressed body is cut short")

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        while data or not self._member.eof:
            if self._member.eof:  # gzip files may be joined end to end.
                self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
            piece = self._member.decompress(data, PIECE_BYTES)
            data = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            if piece:
                yield piece
            elif not data:
                return
