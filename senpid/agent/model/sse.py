"""Server-sent events, a whole network read at a time.

httpx2's own parser yields event by event, which costs several times as much and hides
which events arrived together and can therefore be merged.
"""

import re

from senpid.agent.host import TurnFailure

MAX_EVENT_BYTES = 64 * 1024 * 1024

_LF = ord("\n")
_DATA = re.compile(rb"\ndata: ?(.*(?:\ndata:.*)*)")
_CONTINUATION = re.compile(rb"\ndata: ?")


class EventSplitter:
    def __init__(self) -> None:
        self._buffer = bytearray(b"\n")  # every line follows a newline, the first one too
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        split_crlf = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if split_crlf:
            chunk = chunk[1:]
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        searched = len(self._buffer) - 1
        self._buffer += chunk
        end = self._buffer.rfind(b"\n\n", searched)
        if end < 0:
            if len(self._buffer) > MAX_EVENT_BYTES:
                raise TurnFailure("other", f"the model sent an event of over {MAX_EVENT_BYTES >> 20} MiB")
            return []
        found: list[bytes] = _DATA.findall(self._buffer, 0, end)
        del self._buffer[: end + 1]
        return [_CONTINUATION.sub(b"\n", data) if _LF in data else data for data in found if data]
