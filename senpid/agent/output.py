"""A command's output, in bounded memory."""

import codecs
from collections.abc import Callable

KEPT_BYTES = 1024 * 1024


class Output:
    """Keeps the start and the end of a stream, and shows the first `KEPT_BYTES` as they come."""

    def __init__(self, show: Callable[[str], None] | None = None) -> None:
        self._show = show
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0

    def add(self, data: bytes) -> None:
        if self._show and self._size < KEPT_BYTES and (text := self._decoder.decode(data[: KEPT_BYTES - self._size])):
            self._show(text)
        self._size += len(data)
        room = KEPT_BYTES // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -KEPT_BYTES // 2]

    def text(self, limit: int = KEPT_BYTES) -> str:
        kept = self._head + self._tail
        if self._size > limit:
            half = limit // 2
            kept[half:-half] = b"\n[... %d bytes omitted ...]\n" % (self._size - 2 * half)
        return kept.decode(errors="replace")
