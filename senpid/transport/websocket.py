"""Links over WebSocket. The library does the framing; frames reach `on_frame` with no task in between.

The library's parser cannot be saved, so it is given whole frames only. The start of the next one waits in
`_unread`, and a new parser can carry on from there.
"""

import asyncio
import logging
import socket
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace
from websockets import frames
from websockets.client import ClientProtocol
from websockets.http11 import Response
from websockets.protocol import CLIENT, CONNECTING, OPEN, SERVER, Protocol
from websockets.uri import parse_uri

from senpid.protocol.envelope import Frame
from senpid.protocol.limits import MAX_REPLY_BYTES
from senpid.transport.link import Link, Peer, SavedLink, Stage

# The library logs each connection, and at debug level each frame.
QUIET = logging.Logger("websockets", logging.CRITICAL)
END_OF_HEAD = b"\r\n\r\n"
_MAX_REASON_BYTES = 123
_LARGE_BYTES = 1024 * 1024
_FRAGMENT_BYTES = 8 * 1024 * 1024  # Codex closes a connection for a frame of more than 16 MiB
_LARGE_TEXT_HEADER = b"\x81\x7f"  # RFC 6455, 5.2: final, text, unmasked, and a 64-bit length follows
_URI = parse_uri("ws://localhost/")


def _payload_at(data: bytes | bytearray, start: int) -> tuple[int, int]:
    """Where the payload of the frame at `start` begins, and its size. Past the end if its header is cut short."""
    if len(data) < start + 2:
        return start + 2, 0
    size, mask = data[start + 1] & 0x7F, 4 if data[start + 1] & 0x80 else 0
    if size < 126:
        return start + 2 + mask, size
    width = 2 if size == 126 else 8
    return start + 2 + width + mask, int.from_bytes(data[start + 2 : start + 2 + width])


class WebSocketLink(Link):
    def __init__(self, peer: Peer, protocol: Protocol, limit: int) -> None:
        super().__init__(peer)
        self._protocol, self._limit = protocol, limit
        self._unread = bytearray()
        self._fragments: bytearray | None = None

    def send(self, frame: Frame) -> None:
        if not self.closed and self._protocol.state is OPEN:
            if len(frame) > _LARGE_BYTES and self._protocol.side is SERVER:
                # The library would copy it behind its header, while every other client waits.
                self._write(_LARGE_TEXT_HEADER + len(frame).to_bytes(8), memoryview(frame))
            elif len(frame) > _FRAGMENT_BYTES:
                self._send_in_fragments(memoryview(frame))
            else:
                self._protocol.send_text(frame)
                self._write_pending()

    def save(self) -> SavedLink:
        begun = b""
        if self._fragments is not None:
            sender = Protocol(CLIENT if self._protocol.side is SERVER else SERVER, logger=QUIET)
            sender.send_text(self._fragments, fin=False)
            begun = b"".join(sender.data_to_send())
        return replace(super().save(), stage=Stage.WEBSOCKET, unread=begun + self._unread)

    def _send_in_fragments(self, message: memoryview) -> None:
        for start in range(0, len(message), _FRAGMENT_BYTES):
            send = self._protocol.send_continuation if start else self._protocol.send_text
            send(message[start : start + _FRAGMENT_BYTES], fin=start + _FRAGMENT_BYTES >= len(message))
        self._write(b"".join(self._protocol.data_to_send()))  # as one, which the queue's limit does not count

    def _write_pending(self) -> None:
        for data in self._protocol.data_to_send():
            if data:
                self._write(data)
            else:
                self.close()

    def _say_goodbye(self, code: int, reason: str) -> None:
        if self._protocol.state is OPEN:
            self._protocol.send_close(code, reason.encode()[:_MAX_REASON_BYTES].decode(errors="ignore"))
            self._write_pending()

    def _hang_up(self, transport: asyncio.WriteTransport) -> None:
        # Closing outright with unread input would reset the connection, and lose our last frames.
        with suppress(OSError):
            transport.write_eof()

    def receive(self, data: bytes) -> None:
        if self.closed or not (whole := self._whole_frames(data)):
            return
        self._protocol.receive_data(whole)
        for event in self._protocol.events_received():
            if self.closed:
                return
            assert isinstance(event, frames.Frame)
            if event.opcode is frames.TEXT and event.fin:
                text, event.data = event.data, b""  # the parser keeps its last frame until the next one
                self.on_frame(text)  # type: ignore[arg-type]  # the parser makes no memoryview
            else:
                self._other_frame_received(event)
        self._write_pending()
        if self._protocol.parser_exc:
            self.close()

    def _whole_frames(self, data: bytes | bytearray) -> bytes | bytearray:
        if self._unread:
            self._unread += data
            data = self._unread
        end = 0
        while end < len(data):
            start, size = _payload_at(data, end)
            if size > self._limit:
                return data  # for the library to refuse, without waiting for the rest
            if start + size > len(data):
                break
            if size > _LARGE_BYTES and not end and self._is_large_reply(data):
                # The library would copy it twice, while every other client waits.
                message, data = self._unread, self._unread[start + size :]
                self._unread = data
                del message[start + size :], message[:start]
                self.on_frame(message)
            else:
                end = start + size
        if end or data is not self._unread:
            self._unread = bytearray(data[end:])
        if isinstance(data, bytearray) and end:
            del data[end:]
        return data if end == len(data) else data[:end]

    def _is_large_reply(self, data: bytes | bytearray) -> bool:
        is_plain = self._protocol.side is CLIENT and self._fragments is None
        return is_plain and data is self._unread and data.startswith(_LARGE_TEXT_HEADER)

    def _other_frame_received(self, frame: frames.Frame) -> None:
        if frame.opcode is frames.TEXT:
            self._fragments = bytearray(frame.data)
        elif frame.opcode is frames.CONT and self._fragments is not None:
            self._fragments += frame.data
            if frame.fin:
                message, self._fragments = self._fragments, None
                self.on_frame(message)
        elif frame.opcode is frames.CLOSE:
            self._write_pending()
            self.close()


class DialledLink(WebSocketLink):
    """A connection to a server's Unix socket. It takes messages at once, and closes if the dial fails."""

    def __init__(self, path: Path, saved: SavedLink | None = None) -> None:
        is_open = saved is not None and saved.stage is Stage.WEBSOCKET
        protocol = ClientProtocol(_URI, state=OPEN if is_open else CONNECTING, max_size=MAX_REPLY_BYTES, logger=QUIET)
        super().__init__(Peer("unix", address=str(path)), protocol, MAX_REPLY_BYTES)
        self._early: list[Frame] | None = None if is_open else list(saved.early if saved else ())
        self._head = b""
        if saved and is_open:
            self.resume(saved)
        else:
            protocol.send_request(protocol.connect())
            self._write_pending()
            self._attaching = self._loop.create_task(self._dial(path))

    def send(self, frame: Frame) -> None:
        if self._early is None:
            super().send(frame)
        else:
            self._early.append(frame)

    def save(self) -> SavedLink:
        """One whose upgrade is not over has sent no message yet, so it can be dialled again."""
        if self._early is None:
            return super().save()
        return SavedLink(self.peer, Stage.DIALLING, closed=self.closed, early=[*map(bytes, self._early)])

    async def _dial(self, path: Path) -> None:
        try:
            while not self.closed:
                with socket.socket(socket.AF_UNIX) as sock:
                    sock.setblocking(False)
                    try:
                        sock.connect(str(path))
                    except BlockingIOError:
                        # The backlog is full. asyncio would take this for a connection in progress.
                        await asyncio.sleep(0.01)
                        continue
                    self._socket = socket.socket(fileno=sock.detach())
                    await self._loop.create_unix_connection(lambda: self, sock=self._socket)
                    return
        except OSError:
            pass
        self.connection_lost(None)

    def receive(self, data: bytes) -> None:
        if self._early is not None and not self.closed:
            self._head, ended, data = (self._head + data).partition(END_OF_HEAD)
            if not ended and self._head.startswith(b"HTTP/"[: len(self._head)]):
                return
            self._protocol.receive_data(self._head + END_OF_HEAD)
            response = next(iter(self._protocol.events_received()), None)
            if not (isinstance(response, Response) and self._protocol.state is OPEN):
                self.abort()
                return
            early, self._early = self._early, None
            for frame in early:
                self.send(frame)
        super().receive(data)

    def _hang_up(self, transport: asyncio.WriteTransport) -> None:
        transport.close()
