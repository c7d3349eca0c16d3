"""Links over WebSocket. The library does the framing; frames reach `on_frame` with no task in between."""

import asyncio
import logging
import socket
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

from websockets import frames
from websockets.client import ClientProtocol
from websockets.http11 import Response
from websockets.protocol import OPEN, SERVER, Protocol
from websockets.streams import StreamReader
from websockets.uri import parse_uri

from senpid.protocol.envelope import Frame
from senpid.protocol.limits import MAX_REPLY_BYTES
from senpid.transport.link import Link, Peer

# The library logs each connection, and at debug level each frame.
QUIET = logging.Logger("websockets", logging.CRITICAL)
_MAX_REASON_BYTES = 123
_LARGE_BYTES = 1024 * 1024
_FRAGMENT_BYTES = 8 * 1024 * 1024  # Codex closes a connection for a frame of more than 16 MiB
_LARGE_TEXT_HEADER = b"\x81\x7f"  # RFC 6455, 5.2: final, text, unmasked, and a 64-bit length follows


class WebSocketLink(Link):
    def __init__(self, peer: Peer, protocol: Protocol) -> None:
        super().__init__(peer)
        self._protocol = protocol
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

    def data_received(self, data: bytes) -> None:
        if self.closed:
            return
        self._protocol.receive_data(data)
        for event in self._protocol.events_received():
            if self.closed:
                return
            if not isinstance(event, frames.Frame):
                self._handshake_received(event)
            elif event.opcode is frames.TEXT and event.fin:
                text, event.data = event.data, b""  # the parser keeps its last frame until the next one
                self.on_frame(text)  # type: ignore[arg-type]  # the parser makes no memoryview
            else:
                self._other_frame_received(event)
        self._write_pending()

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

    def _handshake_received(self, event: object) -> None:
        raise NotImplementedError


class _LargeFrameReader(StreamReader):
    """Gives a large frame the buffer itself. The library would copy it out, while every other client waits."""

    def read_exact(self, n: int) -> Generator[None, None, bytearray]:
        return super().read_exact(n) if n <= _LARGE_BYTES else self._hand_over(n)

    def _hand_over(self, size: int) -> Generator[None, None, bytearray]:
        while len(self.buffer) < size:
            yield  # a link that ends never resumes its parser
        data, self.buffer = self.buffer, self.buffer[size:]
        del data[size:]
        return data


class _DiallingProtocol(ClientProtocol):
    def parse(self) -> Generator[None]:
        self.reader = _LargeFrameReader()
        return super().parse()


class DialledLink(WebSocketLink):
    """A connection to a server's Unix socket. It takes messages at once, and closes if the dial fails."""

    def __init__(self, path: Path) -> None:
        protocol = _DiallingProtocol(parse_uri("ws://localhost/"), max_size=MAX_REPLY_BYTES, logger=QUIET)
        super().__init__(Peer("unix", address=str(path)), protocol)
        self._early: list[Frame] | None = []
        protocol.send_request(protocol.connect())
        self._write_pending()
        self._dialling = self._loop.create_task(self._dial(path))

    def send(self, frame: Frame) -> None:
        if self._early is None:
            super().send(frame)
        else:
            self._early.append(frame)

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
                    await self._loop.create_unix_connection(lambda: self, sock=socket.socket(fileno=sock.detach()))
                    return
        except OSError:
            pass
        self.connection_lost(None)

    def _handshake_received(self, event: object) -> None:
        if isinstance(event, Response) and event.status_code == 101:
            early, self._early = self._early or [], None
            for frame in early:
                self.send(frame)
        else:
            self.abort()

    def _hang_up(self, transport: asyncio.WriteTransport) -> None:
        transport.close()
