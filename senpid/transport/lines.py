"""JSON lines: one message on each line. Nothing here does I/O, so commands can import it without asyncio.

Stdio carries them, and so does a listener's socket after an HTTP upgrade to `jsonl`. That upgrade spares
senpid's own commands the time that a WebSocket library takes to import.
"""

import json

from senpid.protocol.errors import INVALID_REQUEST, RpcError
from senpid.protocol.limits import MAX_REQUEST_BYTES, MIB

UPGRADE = "jsonl"
UPGRADE_HEADERS = f"Connection: Upgrade\r\nUpgrade: {UPGRADE}\r\n\r\n".encode()
# Lines have no close frame, so the last line on a socket says what a WebSocket's close frame would.
GOODBYE = "senpid/closing"
GOODBYE_START = f'{{"method": "{GOODBYE}"'.encode()
TOO_LONG = RpcError(INVALID_REQUEST, f"Invalid request: a message may have at most {MAX_REQUEST_BYTES // MIB} MiB")

_BOM = b"\xef\xbb\xbf"


def goodbye(code: int, reason: str) -> bytes:
    return json.dumps({"method": GOODBYE, "params": {"code": code, "reason": reason}}).encode()


class LineReader:
    """Cuts a stream into lines. `unread` and `skipping` are all of its state."""

    def __init__(self, limit: int = MAX_REQUEST_BYTES) -> None:
        self.limit = limit
        self.unread = bytearray()  # the start of a line whose end has not come
        self.skipping = False  # whether the rest of a line past the limit is being dropped

    def feed(self, data: bytes) -> list[bytes | bytearray | None]:
        """The lines that `data` completes, less blank ones. None stands for a line that has passed the limit."""
        *ends, start = data.split(b"\n")
        lines: list[bytes | bytearray | None] = []
        for end in ends:
            line: bytes | bytearray = end
            if self.skipping:
                self.skipping = False
                continue
            if self.unread:
                self.unread += end
                line, self.unread = self.unread, bytearray()
            if line.startswith(_BOM):
                line = line[len(_BOM) :]
            if line and not line.isspace():
                lines.append(line if len(line) <= self.limit else None)
        if start and not self.skipping:
            self.unread += start
            if len(self.unread) > self.limit:
                self.unread, self.skipping = bytearray(), True
                lines.append(None)
        return lines
