"""A test client that records every frame it gets, replies included, in order."""

import asyncio
import contextlib
import itertools
import json
import sys

from websockets.asyncio.client import connect, unix_connect
from websockets.exceptions import ConnectionClosed

from senpid.protocol.errors import error_from_wire
from tests.support.waiting import DEADLINE


def text_input(text):
    return [{"type": "text", "text": text}]


class Peer:
    """`async with Peer(url) as peer:` connects and does the handshake, unless `initialize=False`."""

    def __init__(self, url, *, token=None, name="test", experimental=True, mute=(), initialize=True):
        self.url, self.token = url, token
        self.hello = initialize and {
            "clientInfo": {"name": name, "version": "1.0"},
            "capabilities": {"experimentalApi": experimental, "optOutNotificationMethods": list(mute)},
        }
        self.frames = []
        self.methods = {}  # by request id
        self.close_code = None
        self._ids = itertools.count(1)
        self._changed = asyncio.Event()

    async def _connect(self):
        options = {"max_size": None, "compression": None, "ping_interval": None, "proxy": None}
        options |= {"open_timeout": DEADLINE, "close_timeout": 1}
        if self.token:
            options["additional_headers"] = {"Authorization": f"Bearer {self.token}"}
        if self.url.startswith("unix://"):
            return await unix_connect(self.url.removeprefix("unix://"), "ws://localhost/rpc", **options)
        return await connect(self.url, **options)

    async def __aenter__(self):
        self.socket = await self._connect()
        self._reader = asyncio.create_task(self._read())
        if self.hello:
            self.greeting = await self.call("initialize", self.hello)
            await self.send({"method": "initialized"})
        return self

    async def __aexit__(self, *exc_info):
        await self.close()

    async def close(self):
        await self.socket.close()
        await self._reader

    async def closed(self):
        """Wait for the server to close the connection, and return the close code."""
        await asyncio.wait_for(asyncio.shield(self._reader), DEADLINE)
        return self.close_code

    async def _read(self):
        with contextlib.suppress(ConnectionClosed):
            async for frame in self.socket:
                self.frames.append(json.loads(frame))
                self._changed.set()
        self.close_code = self.socket.close_code
        self._changed.set()

    async def send(self, message):
        await self.socket.send(message if isinstance(message, str) else json.dumps(message))

    async def frame(self, matches, since=0):
        """The first frame from index `since` on for which `matches` is true, once it has come."""
        try:
            async with asyncio.timeout(DEADLINE):
                while True:
                    for frame in self.frames[since:]:
                        if matches(frame):
                            return frame
                    since = max(since, len(self.frames))
                    assert self.close_code is None, f"closed with {self.close_code} after {self.frames[-3:]}"
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            raise AssertionError(f"no such frame; the last were {str(self.frames[-5:])[:3000]}") from None

    async def event(self, method, since=0, **params):
        """The first notification or server request of that method whose params include these."""
        return await self.frame(
            lambda frame: frame.get("method") == method and params.items() <= frame.get("params", {}).items(),
            since,
        )

    def events(self, method, since=0):
        return [frame.get("params") for frame in self.frames[since:] if frame.get("method") == method]

    async def request(self, method, params=None):
        """Send a request without waiting, and return its id."""
        request_id = next(self._ids)
        self.methods[request_id] = method
        await self.send({"id": request_id, "method": method} | ({} if params is None else {"params": params}))
        return request_id

    async def reply(self, request_id, since=0):
        return await self.frame(lambda frame: frame.get("id") == request_id and "method" not in frame, since)

    async def call(self, method, params=None):
        since = len(self.frames)
        reply = await self.reply(await self.request(method, params), since)
        if "error" in reply:
            raise error_from_wire(reply["error"])
        return reply["result"]

    async def answer(self, request, decision):
        await self.send({"id": request["id"], "result": {"decision": decision}})

    async def start_thread(self, **params):
        return (await self.call("thread/start", params))["thread"]["id"]

    async def start_turn(self, thread, text, **params):
        started = await self.call("turn/start", {"threadId": thread, "input": text_input(text), **params})
        return started["turn"]["id"]

    async def ending(self, turn, since=0):
        """The turn as its `turn/completed` gives it."""
        frame = await self.frame(
            lambda frame: frame.get("method") == "turn/completed" and frame["params"]["turn"]["id"] == turn,
            since,
        )
        return frame["params"]["turn"]

    def answer_of(self, turn, since=0):
        items = [event["item"] for event in self.events("item/completed", since) if event["turnId"] == turn]
        return "".join(item["text"] for item in items if item["type"] == "agentMessage")

    async def turn(self, thread, text, **params):
        """Run a turn that must complete, and return the agent's answer."""
        since = len(self.frames)
        turn = await self.start_turn(thread, text, **params)
        ending = await self.ending(turn, since)
        assert ending["status"] == "completed", ending
        return self.answer_of(turn, since)


class StdioPeer(Peer):
    """The same through `senpid stdio`."""

    def __init__(self, senpid):
        super().__init__(senpid.url)
        self._senpid = senpid

    async def _connect(self):
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "limit": 2**28}
        argv = [sys.executable, "-m", "senpid_cli", "stdio"]
        return _Lines(await asyncio.create_subprocess_exec(*argv, env=self._senpid.env, **pipes))


class _Lines:
    close_code = 1000

    def __init__(self, process):
        self._process = process

    def __aiter__(self):
        return self._process.stdout

    async def send(self, text):
        self._process.stdin.write(text.encode() + b"\n")

    async def close(self):
        self._process.stdin.close()
        await self._process.wait()
