"""Asking a server a real question through its socket. The client library would slow every start with its imports."""

import asyncio
from contextlib import suppress
from pathlib import Path

from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope, Frame
from senpid.protocol.errors import RpcError, error_from_wire
from senpid.relay.connections import INITIALIZED
from senpid.relay.greeting import NEUTRAL_CLIENT
from senpid.transport.websocket import DialledLink


async def probe(socket: Path) -> None:
    """Returns when it has answered, however long that takes.

    Raises ConnectionError, or the RpcError with which `initialize` was refused.
    """
    link, replies = DialledLink(socket), asyncio.Queue[Envelope | None]()

    def hear(frame: Frame) -> None:
        with suppress(RpcError):
            if (message := envelope.parse(frame)).method is None and message.id is not None:
                replies.put_nowait(message)

    async def ask(request_id: int, method: str, params: object) -> Envelope:
        link.send(envelope.request(request_id, method, params))
        if reply := await replies.get():
            return reply
        raise ConnectionError("the connection failed or was closed")

    link.on_frame, link.on_close = hear, lambda: replies.put_nowait(None)
    try:
        capabilities = {"experimentalApi": False, "optOutNotificationMethods": []}
        greeting = await ask(1, "initialize", {"clientInfo": NEUTRAL_CLIENT, "capabilities": capabilities})
        if greeting.failed:
            raise error_from_wire(envelope.members(greeting.error))
        link.send(INITIALIZED)
        await ask(2, "thread/loaded/list", {"limit": 1})  # an error is an answer too
    finally:
        link.close()
