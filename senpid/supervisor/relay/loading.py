"""A client's `thread/start`, `thread/fork` and `thread/resume`: they subscribe it, and settle the thread's rights."""

import re
from contextlib import suppress
from functools import partial

from msgspec import Raw

from senpid.protocol import envelope
from senpid.protocol.envelope import Envelope, Frame, Json
from senpid.protocol.errors import INTERNAL_ERROR, RpcError
from senpid.relay.fields import skim, table, text
from senpid.relay.permissions import Rights, Settings, states_overrides, states_sandbox
from senpid.supervisor.relay import monitor as monitoring
from senpid.supervisor.relay import restore, self_starting
from senpid.supervisor.relay.hub import Hub
from senpid.supervisor.relay.session import Session
from senpid.supervisor.relay.threads import IDLE, Thread
from senpid.supervisor.relay.turns import JOINED
from senpid.supervisor.relay.upstream import WENT_AWAY, BackendGone, Call
from senpid.supervisor.rights_store import UnreadableRights

_UNLOAD_MARGIN_SECONDS = 5.0
_ID_IN_PATH = re.compile(r"[0-9a-f-]{36}(?=\.jsonl$)")
_GIVE_ITS_ID = "its rights are known by its id, so give that as threadId"
_CHOOSE_ANEW = "State the sandbox and approval policy in thread/resume to choose them anew."


def _result_of(reply: Envelope) -> Json:
    return {} if reply.failed else skim(reply.result, "turns", "initialTurnsPage")


def _joined(hub: Hub, session: Session, result: Json, rights: Rights) -> Thread | None:
    """Note the subscription and the rights in a reply."""
    description = table(result, "thread")
    if not text(description, "id"):
        return None
    thread = hub.book.describe(description)
    thread.adopted, thread.used_at = True, hub.outside.now()
    if not thread.loaded:
        thread.status = IDLE
    if hub.kind.forgets_rights:
        hub.book.set_rights(thread, rights.reported(result))
    if thread.fault:
        thread.fault = ""
        for other in hub.subscribers(thread.id):
            if other is not session and other.upstream:
                hub.in_background(restore.subscribe(hub, other, other.upstream, thread), thread)
    session.subscriptions.add(thread.id)
    if text(description, "status", "type") == "active":
        session.turns.open(thread.id, JOINED)
    return thread


def fork(hub: Hub, session: Session, call: Call) -> Json | None:
    try:
        parent = hub.book.rights_of(call.thread_id) if call.thread_id and hub.kind.forgets_rights else None
    except UnreadableRights as error:
        raise RpcError(INTERNAL_ERROR, f"senpid cannot confirm the rights of {call.thread_id}: {error}") from None
    rights = (parent or Rights(Settings())).yielding_to(call.params)

    def on_reply(call: Call, reply: Envelope, frame: Frame) -> None:
        _joined(hub, session, _result_of(reply), rights)
        session.wire.send(frame)

    call.on_reply = on_reply
    return call.params | rights.as_params(experimental=session.experimental) if parent else None


def start(hub: Hub, session: Session, call: Call) -> Json | None:
    params = call.params

    def on_reply(call: Call, reply: Envelope, frame: Frame) -> None:
        thread = _joined(hub, session, _result_of(reply), Rights.chosen_in(params))
        if thread and hub.kind.stores_threads_late and not thread.ephemeral:
            hub.in_background(_store_then_reply(hub, session, call, thread, frame), thread)
        else:
            session.wire.send(frame)

    call.on_reply = on_reply
    if params.get("cwd") is None and (cwd := session.peer_cwd()):
        return params | {"cwd": cwd}
    return None


async def _store_then_reply(hub: Hub, session: Session, call: Call, thread: Thread, frame: Frame) -> None:
    """An item that the model never sees makes Codex store a thread now, and not at its first turn."""
    upstream = session.upstream
    assert upstream
    thread.untouched = True
    upstream.pause()
    try:
        item = {"threadId": thread.id, "items": [{"type": "other"}]}
        await hub.require_monitor().try_ask("thread/inject_items", item)
        session.wire.send(frame)
    except BackendGone:
        session.unsubscribe(thread.id)
        hub.book.forget(thread.id)
        session.refuse(call.id, RpcError(INTERNAL_ERROR, WENT_AWAY))
    upstream.resume()


def resume(hub: Hub, session: Session, call: Call) -> Json | None:
    attempt = _Resume(hub, session, call)
    call.on_reply = attempt.on_reply
    if attempt.recorded and attempt.may_reload:
        return call.params | attempt.wanted.as_params(experimental=session.experimental)
    return None


class _Resume:
    """States the recorded rights wherever the client states none, and checks the reply against them."""

    def __init__(self, hub: Hub, session: Session, call: Call) -> None:
        self._hub, self._session, self._call = hub, session, call
        named = _ID_IN_PATH.search(text(call.params, "path"))
        if named and named[0] != call.thread_id and self._look_up(named[0]):
            # Refused before it loads, since a goal would start a turn with Codex's default rights.
            raise RpcError(INTERNAL_ERROR, f"senpid cannot resume thread {named[0]}: {_GIVE_ITS_ID}")
        self.recorded = self._look_up(call.thread_id)
        stays_loaded = self._stays_loaded(hub.book.get(call.thread_id))
        self.may_reload = states_overrides(call.params) or not stays_loaded
        self.wanted = (self.recorded or Rights(Settings())).yielding_to(call.params)
        self._in_force = self.recorded if self.recorded and stays_loaded else self.wanted
        if self.recorded and not stays_loaded:
            call.prelude = partial(self._hold_back, hub.book.note(call.thread_id, loaded=False))

    async def _hold_back(self, thread: Thread) -> Json:
        monitor, params = self._hub.require_monitor(), self._call.params
        if self.recorded and (config := await monitor.try_ask("config/read", {"cwd": self.wanted.settings.cwd})):
            self.wanted = self._in_force = self.recorded.under(table(config, "config")).yielding_to(params)
        try:
            if self.wanted.has_other_environments:
                await self_starting.hold_back(monitor, thread)
        except RpcError as error:
            raise RpcError(error.code, f"senpid cannot resume thread {thread.id}: {error.message}") from None
        return {"config": params.get("config")} | self.wanted.as_params(experimental=self._session.experimental)

    def _let_go(self) -> None:
        thread, monitor = self._hub.book.get(self._call.thread_id), self._hub.monitor
        if thread and thread.goal_held and monitor and not thread.fault:
            self._hub.in_background(self_starting.let_go(monitor, thread), thread)

    def _look_up(self, thread_id: str) -> Rights | None:
        try:
            return self._hub.book.rights_of(thread_id) if thread_id and self._hub.kind.forgets_rights else None
        except UnreadableRights as error:
            if states_sandbox(self._call.params):
                return None
            message = f"senpid cannot confirm the rights of thread {thread_id}: {error}. {_CHOOSE_ANEW}"
            raise RpcError(INTERNAL_ERROR, message) from None

    def _stays_loaded(self, thread: Thread | None) -> bool:
        """Codex keeps a loaded thread as it is, unless it is idle, unwatched, and given overrides."""
        if thread is None or not thread.loaded or thread.fault:
            return False
        if thread.active or self._hub.subscribers(thread.id):
            return True
        return not (states_overrides(self._call.params) or self._hub.is_abandoned(thread, _UNLOAD_MARGIN_SECONDS))

    def on_reply(self, call: Call, reply: Envelope, frame: Frame) -> None:
        result = _result_of(reply)
        thread_id = text(result, "thread", "id")
        if thread_id and self._is_in_doubt(thread_id, result):
            thread = self._hub.book.note(thread_id)
            thread.adopted = True
            self._hub.in_background(self._correct_then_reply(thread, reply, frame, result), thread)
        else:
            _joined(self._hub, self._session, result, self._in_force)
            self._session.wire.send(frame)
            self._let_go()

    def _is_in_doubt(self, thread_id: str, result: Json) -> bool:
        if thread_id != self._call.thread_id:  # resumed by its path, so its record was not applied
            try:
                return self._look_up(thread_id) is not None
            except RpcError:
                return True
        differs = self.wanted.corrections(result) or self.wanted.exceeded_by(result)
        return bool(self.recorded and self.may_reload and differs)

    async def _correct_then_reply(self, thread: Thread, reply: Envelope, frame: Frame, result: Json) -> None:
        hub, session, request_id = self._hub, self._session, self._call.id
        upstream = session.upstream
        assert upstream
        try:
            if thread.id != self._call.thread_id:
                with suppress(RpcError):
                    await monitoring.interrupt(hub.require_monitor(), thread)
                raise RpcError(INTERNAL_ERROR, _GIVE_ITS_ID)
            settings = await restore.confirm(hub, hub.require_monitor(), thread, self.wanted, result)
        except BackendGone:
            session.refuse(request_id, RpcError(INTERNAL_ERROR, WENT_AWAY))
        except RpcError as error:
            restore.mark_faulty(hub, thread, error.message)
            session.refuse(request_id, RpcError(INTERNAL_ERROR, f"{thread.fault}. {_CHOOSE_ANEW}"))
            await upstream.try_ask("thread/unsubscribe", {"threadId": thread.id})
        else:
            corrected = {key: value for key, value in settings.items() if key in result and "Cursor" not in key}
            _joined(hub, session, result | corrected, self._in_force)
            description = envelope.raw_members(reply.result)["thread"]
            environments = table(settings, "thread").get("environments")
            corrected["thread"] = Raw(envelope.amended(description, environments=environments))
            session.wire.send(envelope.amended(frame, result=Raw(envelope.amended(reply.result, **corrected))))
            self._let_go()
