"""A link that carries JSON lines, on a socket or on stdio."""

from msgspec.structs import replace

from senpid.protocol import envelope
from senpid.protocol.envelope import Frame
from senpid.transport.lines import TOO_LONG, LineReader
from senpid.transport.link import Link, Peer, SavedLink, Stage

_LARGE_BYTES = 1024 * 1024


class LineLink(Link):
    """A line past the size limit gets an error with a null id, and the link stays usable."""

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer)
        self.reader = LineReader()

    def send(self, frame: Frame) -> None:
        if self.closed:
            return
        if b"\n" in frame:
            frame = frame.replace(b"\n", b" ")  # in JSON, a raw line end can only be white space between tokens
        if len(frame) > _LARGE_BYTES:
            # Adding the line end would copy it, while every other client waits.
            self._write(bytes(frame[:1]), memoryview(frame)[1:])
            self._write(b"\n")
        else:
            self._write(bytes(frame) + b"\n")

    def save(self) -> SavedLink:
        return replace(
            super().save(), stage=Stage.LINES, unread=bytes(self.reader.unread), skipping=self.reader.skipping
        )

    def resume(self, saved: SavedLink) -> None:
        self.reader.skipping = saved.skipping
        super().resume(saved)

    def receive(self, data: bytes) -> None:
        if self.closed:
            return
        for line in self.reader.feed(data):
            if self.closed:
                return
            if line is None:
                self.send(envelope.error_reply(None, TOO_LONG))
            else:
                self.on_frame(line)
