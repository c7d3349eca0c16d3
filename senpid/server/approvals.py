"""Questions to a thread's subscribers. The first answer decides. Nothing is approved without one."""

import asyncio
import itertools
from typing import NamedTuple

from senpid.agent.host import Decision
from senpid.protocol import envelope
from senpid.protocol.envelope import RequestId
from senpid.protocol.types import Json
from senpid.server.connection import Connection
from senpid.server.thread_state import ThreadState

DECISIONS: tuple[Decision, ...] = ("accept", "acceptForSession", "decline", "cancel")
MCP_APPROVAL = "mcpServer/elicitation/request"


def _decision(method: str, result: Json) -> Decision:
    """An error, or a decision that was not on offer, declines."""
    if method != MCP_APPROVAL:
        return next((known for known in DECISIONS if known == result.get("decision")), "decline")
    if result.get("action") != "accept":
        return "decline"
    meta = result.get("_meta")
    return "acceptForSession" if isinstance(meta, dict) and meta.get("persist") == "session" else "accept"


class _Question(NamedTuple):
    thread: ThreadState
    method: str
    frame: bytes
    asked: set[Connection]
    answer: asyncio.Future[Decision]


class Approvals:
    def __init__(self) -> None:
        self._ids = itertools.count()
        self._open: dict[RequestId, _Question] = {}

    def ask(self, thread: ThreadState, method: str, params: Json) -> asyncio.Future[Decision]:
        request_id = next(self._ids)
        frame = envelope.request(request_id, method, params)
        question = _Question(thread, method, frame, set(), asyncio.get_running_loop().create_future())
        thread.outbox.flush()
        self._open[request_id] = question
        for client in tuple(thread.subscribers):
            self._put(question, client)
        return question.answer

    def ask_again(self, thread: ThreadState, client: Connection) -> None:
        for question in self._of(thread).values():
            if not question.answer.done():
                self._put(question, client)

    def _put(self, question: _Question, client: Connection) -> None:
        question.asked.add(client)
        client.send(question.frame)

    def answer(self, client: Connection, request_id: RequestId, result: Json) -> None:
        question = self._open.get(request_id)
        if question and client in question.asked and not question.answer.done():
            question.answer.set_result(_decision(question.method, result))
            self._resolve(request_id)

    def withdraw(self, thread: ThreadState, only: asyncio.Future[Decision] | None = None) -> None:
        for request_id, question in self._of(thread).items():
            if only in (None, question.answer):
                self._resolve(request_id)

    def is_waiting(self, thread: ThreadState) -> bool:
        return bool(self._of(thread))

    def _of(self, thread: ThreadState) -> dict[RequestId, _Question]:
        return {key: question for key, question in self._open.items() if question.thread is thread}

    def _resolve(self, request_id: RequestId) -> None:
        self._open.pop(request_id).thread.tell("serverRequest/resolved", requestId=request_id)
