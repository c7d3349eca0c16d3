"""Asking a server a real question through its socket."""

from contextlib import suppress
from pathlib import Path

from senpid.client import RpcError, dial
from senpid.relay.greeting import NEUTRAL_CLIENT


async def probe(socket: Path) -> None:
    """Returns when it has answered, however long that takes. Raises TransportError."""
    async with await dial(f"unix://{socket}", timeout=None) as client:
        await client.initialize(NEUTRAL_CLIENT["name"], NEUTRAL_CLIENT["version"])
        with suppress(RpcError):  # an error is an answer too
            await client.call("thread/loaded/list", {"limit": 1})
