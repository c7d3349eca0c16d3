"""Using an instance as a client: `call`, `threads` and `ask`."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol

from senpid import __version__
from senpid.client import Client, NoSuchThread, RpcError, TransportError, dial
from senpid.errors import SenpidError
from senpid.manage.overrides import caller_environment
from senpid.protocol.envelope import Json, RequestId

_APPROVALS = ("item/commandExecution/requestApproval", "item/fileChange/requestApproval")
_MAX_PAGE = 100


class RequestFailed(SenpidError):
    def __init__(self, error: RpcError) -> None:
        super().__init__(error.message, "`senpid threads` lists them" if isinstance(error, NoSuchThread) else None)
        self.rpc_error = error


class Audience(Protocol):
    """Whoever watches a turn."""

    def text(self, delta: str) -> None: ...

    def item(self, item: Json, *, done: bool) -> None: ...

    def note(self, text: str) -> None: ...

    async def approves(self, request: Json, item: Json) -> bool: ...


@asynccontextmanager
async def connected(url: str) -> AsyncIterator[Client]:
    try:
        async with await dial(url, timeout=150) as client:  # systemd may have to start the supervisor first
            await client.initialize("senpid", __version__, experimental=True)
            yield client
    except RpcError as error:
        raise RequestFailed(error) from None
    except TransportError as error:
        raise SenpidError(str(error), "see `senpid status`") from None


async def call(url: str, method: str, params: object) -> Any:
    async with connected(url) as client:
        return await client.call(method, params)


async def list_threads(url: str, limit: int, search: str | None) -> list[Json]:
    threads: list[Json] = []
    cursor = None
    async with connected(url) as client:
        while len(threads) < limit:
            params = {"limit": min(limit - len(threads), _MAX_PAGE), "cursor": cursor, "searchTerm": search}
            page = await client.call("thread/list", params | {"sortKey": "updated_at"})
            threads += page["data"]
            if not (cursor := page.get("nextCursor")):
                break
    return threads


async def ask(url: str, prompt: str, thread_id: str | None, audience: Audience) -> Json:
    """Run one turn to its end. Ctrl-C interrupts the turn, and a second one stops waiting for it."""
    frames: asyncio.Queue[Json | None] = asyncio.Queue()
    async with connected(url) as client:
        if thread_id is None:
            started = await client.call("thread/start", {"cwd": os.getcwd(), "config": caller_environment()})
            thread_id = str(started["thread"]["id"])
        else:
            await client.call("thread/resume", {"threadId": thread_id, "excludeTurns": True})
        client.on_frame, client.on_close = frames.put_nowait, lambda _: frames.put_nowait(None)
        turn = await client.call("turn/start", {"threadId": thread_id, "input": [{"type": "text", "text": prompt}]})
        watcher = _TurnWatcher(client, thread_id, turn["turn"]["id"], audience)
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, watcher.interrupt)
        try:
            while frame := await frames.get():
                if outcome := watcher.hear(frame):
                    return outcome
            raise await client.done
        finally:
            watcher.close()


class _TurnWatcher:
    def __init__(self, client: Client, thread_id: str, turn_id: str, audience: Audience) -> None:
        self._client, self._audience = client, audience
        self._ids = {"threadId": thread_id, "turnId": turn_id}
        self._items: dict[str, Json] = {}
        self._streamed: set[str] = set()
        self._answers: list[str] = []
        self._tasks: dict[RequestId | None, asyncio.Task[None]] = {}
        self._one_question = asyncio.Lock()

    def hear(self, frame: Json) -> Json | None:
        """The outcome, once the turn has ended."""
        method, params = frame["method"], frame.get("params") or {}
        if "id" in frame:
            self._tasks[frame["id"]] = asyncio.create_task(self._answer(frame["id"], method, params))
        elif method == "serverRequest/resolved":
            if task := self._tasks.pop(params["requestId"], None):
                task.cancel()
        elif method == "turn/completed" and params["turn"]["id"] == self._ids["turnId"]:
            turn = params["turn"]
            outcome = {"status": turn["status"], "thread": self._ids["threadId"], "turn": turn["id"]}
            return outcome | {
                "text": "\n\n".join(self._answers),
                "message": (turn.get("error") or {}).get("message"),
            }
        elif params.get("turnId") == self._ids["turnId"]:
            self._show(method, params)
        return None

    def _show(self, method: str, params: Json) -> None:
        if method == "item/agentMessage/delta":
            self._streamed.add(params["itemId"])
            self._audience.text(params["delta"])
        elif method == "item/started":
            self._items[params["item"]["id"]] = params["item"]
            self._audience.item(params["item"], done=False)
        elif method == "item/completed":
            item = params["item"]
            self._items.pop(item["id"], None)
            if item["type"] == "agentMessage":
                self._answers.append(item["text"])
                if item["id"] not in self._streamed:
                    self._audience.text(item["text"])
            self._audience.item(item, done=True)
        elif method == "error" and params.get("willRetry"):
            self._audience.note(params["error"]["message"])

    async def _answer(self, request_id: RequestId, method: str, params: Json) -> None:
        with suppress(TransportError):
            if method not in _APPROVALS:
                await self._client.respond_error(request_id)
                return
            async with self._one_question:
                approved = await self._audience.approves(params, self._items.get(params.get("itemId", ""), {}))
            await self._client.respond(request_id, {"decision": "accept" if approved else "decline"})

    def interrupt(self) -> None:
        async def send() -> None:
            with suppress(RpcError, TransportError):
                await self._client.call("turn/interrupt", self._ids)

        asyncio.get_running_loop().remove_signal_handler(signal.SIGINT)
        self._tasks[None] = asyncio.create_task(send())

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
