"""Routing: each client has its own connection to the backend, so audience and order stay the backend's."""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from senpid.protocol import close_codes, envelope
from senpid.protocol.envelope import Envelope, Frame, Json, RequestId
from senpid.protocol.errors import INTERNAL_ERROR, OVERLOADED, RpcError
from senpid.protocol.limits import MAX_QUEUED_BYTES, MAX_REQUESTS_IN_FLIGHT
from senpid.relay.fields import skim, table, text
from senpid.supervisor.relay import asleep, holds, last_failure, requests
from senpid.supervisor.relay.hub import Hub
from senpid.supervisor.relay.session import MAYBE_NOISE, TURN_PROGRESS, Question, Session
from senpid.supervisor.relay.threads import TURN_START_SECONDS
from senpid.supervisor.relay.turns import TEXT_DELTAS
from senpid.supervisor.relay.upstream import WENT_AWAY, BackendGone, Call, Upstream, Wire

_READ_WHOLE = frozenset({*requests.HANDLERS, *holds.ENDED_BY})
_FOLLOWED = frozenset({*TURN_PROGRESS, *TEXT_DELTAS})
_WATCHED = MAYBE_NOISE | {*holds.ENDED_BY, "serverRequest/resolved", "thread/settings/updated", "thread/deleted"}


class _About(msgspec.Struct, rename="camel", gc=False):
    thread_id: str = ""


_decode_about = msgspec.json.Decoder(_About).decode


def _thread_id_of(message: Envelope) -> str:
    try:
        return _decode_about(message.params).thread_id if message.params else ""
    except envelope.UNREADABLE:
        return ""


def _changes_threads(upstream: Upstream) -> bool:
    return any(call.method in requests.CHANGES_THREADS for call in upstream.calls.values())


async def _forward_after(
    prelude: Awaitable[Json], session: Session, upstream: Upstream, call: Call, frame: Frame
) -> None:
    try:
        frame = envelope.with_params(frame, envelope.parse(frame).params, await prelude)
        if not upstream.open:
            raise BackendGone
    except RpcError as error:
        session.refuse(call.id, error)
    except BackendGone:
        session.refuse(call.id, RpcError(INTERNAL_ERROR, WENT_AWAY))
    else:
        upstream.forward(call, frame)


class Router:
    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        hub.release = self.release

    def cut(self, session: Session, reason: str) -> None:
        """End a client's connection to the backend, and answer for whatever was open on it."""
        upstream, session.upstream = session.upstream, None
        if upstream is None:
            return
        upstream.close()
        session.replaying = False
        session.restarted_mcp.clear()
        for call in upstream.calls.values():
            thread = self.hub.book.get(call.thread_id)
            if thread and thread.rights and call.method in requests.CHANGES_RIGHTS:
                self.hub.book.set_rights(thread, thread.rights.narrowed_by(call.params))
            if thread and call.method in requests.STARTS_TURN:
                thread.turn_expected_until = self.hub.outside.now() + TURN_START_SECONDS
            session.refuse(call.id, RpcError(INTERNAL_ERROR, f"{reason} before it answered"))
        for public_id, question in session.questions.items():
            if question.thread_id:
                session.notify("serverRequest/resolved", {"threadId": question.thread_id, "requestId": public_id})
        session.questions.clear()
        for method, params in session.holds.cut(reason):
            session.notify(method, params)

    # From a client

    def connect(self, wire: Wire, origin: Json, peer_cwd: Callable[[], str | None]) -> None:
        session = Session(wire, origin, peer_cwd)
        self.hub.sessions[session] = None
        wire.on_frame = partial(self._from_client, session)
        wire.on_close = partial(self._disconnect, session)
        self.hub.outside.changed()

    def _disconnect(self, session: Session) -> None:
        hub = self.hub
        for thread_id in list(session.subscriptions):
            hub.unsubscribe(session, thread_id)
        del hub.sessions[session]
        session.held.clear()
        session.holds.open.clear()
        hub.outside.changed()
        if upstream := session.upstream:
            # What these requests do to a thread must be learnt, even if nobody waits for the reply.
            if hub.monitor and _changes_threads(upstream):
                hub.departed.add(session)
            else:
                upstream.close()

    def _from_client(self, session: Session, frame: Frame) -> None:
        message = None
        try:
            message = envelope.parse(frame)
            envelope.check_nesting(frame)
        except RpcError as error:
            session.refuse(message.id if message and message.method else None, error)
            return
        if message.method is None:
            self._pass_answer(session, message, frame)
        elif self._is_overloaded(session):
            if message.id is not None:
                refusal = f"Too many requests in flight (limit {MAX_REQUESTS_IN_FLIGHT}); retry later"
                session.refuse(message.id, RpcError(OVERLOADED, refusal))
        elif session.held or not self._try_to_pass(session, message, frame):
            session.hold(message, frame)
            if self.hub.monitor is None:
                self.hub.outside.need_backend()

    def _is_overloaded(self, session: Session) -> bool:
        in_flight = len(session.held) + (len(session.upstream.calls) if session.upstream else 0)
        return in_flight >= MAX_REQUESTS_IN_FLIGHT or session.held_bytes > MAX_QUEUED_BYTES

    def release(self) -> None:
        """Pass on the held messages that need wait no longer."""
        for session in list(self.hub.sessions):
            while session.held and self._try_to_pass(session, *session.held[0]):
                session.take_held()

    def _try_to_pass(self, session: Session, message: Envelope, frame: Frame) -> bool:
        """Forward or answer a client's message; False if it has to wait."""
        hub = self.hub
        if not hub.serving:
            return hub.monitor is None and asleep.answer(hub, session, message)
        upstream = session.upstream or self.dial(session)
        method = message.method or ""
        if message.id is None:
            session.said_initialized |= method == "initialized"
            upstream.send(frame)
            return True
        if not upstream.open:
            return False
        params = skim(message.params, "input", "history") if method in _READ_WHOLE else {}
        call = Call(message.id, method, params, _thread_id_of(message), method in requests.POLLS)
        if (thread := hub.book.get(call.thread_id)) and thread.chores:
            return False
        if (
            method in requests.TOUCHES_RIGHTS
            and hub.kind.forgets_rights
            and requests.rights_in_flux(hub, call.thread_id, session)
        ):
            return False
        try:
            amended = requests.prepare(hub, session, call)
        except RpcError as error:
            session.refuse(message.id, error)
            return True
        if amended is not None:
            frame = envelope.with_params(frame, message.params, amended)
        if call.prelude:
            hub.in_background(
                _forward_after(call.prelude(), session, upstream, call, frame), hub.book.get(call.thread_id)
            )
        else:
            upstream.forward(call, frame)
        return True

    def _pass_answer(self, session: Session, message: Envelope, frame: Frame) -> None:
        question = session.questions.get(message.id) if message.id is not None else None
        if question is None or question.answered or session.upstream is None:
            return
        question.answered = True
        if not question.thread_id:
            session.forget_questions("", answered_only=True)
        same_id = question.backend_id == message.id
        session.upstream.send(frame if same_id else envelope.amended(frame, id=question.backend_id))

    # From the backend

    def dial(self, session: Session) -> Upstream:
        session.upstream = Upstream(
            self.hub.outside.dial(),
            partial(self._from_backend, session),
            partial(self._pass_reply, session),
            lambda: self.hub.in_background(self._hang_up_unless_crashed(session)),
        )
        return session.upstream

    async def _hang_up_unless_crashed(self, session: Session) -> None:
        """A backend that lives on has dropped this client, which may have missed frames and must know."""
        upstream = session.upstream
        self.hub.departed.discard(session)
        if monitor := self.hub.monitor:
            await monitor.try_ask("thread/loaded/list", {"limit": 1})
            if session.upstream is upstream:
                self.cut(session, "the backend closed this connection")
                session.wire.close(close_codes.TRY_AGAIN_LATER, "the backend closed this connection")
                self.release()

    def _pass_reply(self, session: Session, call: Call, reply: Envelope, frame: Frame) -> None:
        if call.method in last_failure.DESCRIBES_THREADS and (failed := self.hub.book.with_forgotten_failures()):
            frame = last_failure.with_failures_shown(frame, failed)
            reply = envelope.parse(frame)
        if call.on_reply:
            call.on_reply(call, reply, frame)
            call.on_reply = None
        else:
            session.wire.send(frame)
        if call.method in requests.TOUCHES_RIGHTS:
            self.release()
        if call.is_poll:
            self.hub.outside.changed()
        else:
            self.hub.touch()
        upstream = session.upstream
        if session in self.hub.departed and upstream and not _changes_threads(upstream):
            self.hub.departed.remove(session)
            upstream.close()

    def _from_backend(self, session: Session, message: Envelope, frame: Frame) -> None:
        method = message.method or ""
        if method in _FOLLOWED:
            thread_id = session.turns.follow(method, message.params)
            if thread_id is None:
                return
            if method == "turn/started" and thread_id:
                session.subscriptions.add(thread_id)  # to a sub-agent it is subscribed unasked
                self.hub.book.note(thread_id).turn_expected_until = 0.0
            elif method == "turn/completed":
                session.forget_questions(thread_id, answered_only=True)
                session.restarted_mcp.pop(thread_id, None)
                self.hub.touch()
        elif message.id is not None:
            self._pass_question(session, message.id, message, frame)
            return
        elif method in _WATCHED:
            if method in MAYBE_NOISE and session.is_noise(method, message):
                return
            watched = self._watch(session, method, message, frame)
            if watched is None:
                return
            frame = watched
        if method not in session.muted:
            session.wire.send(frame)

    def _pass_question(self, session: Session, backend_id: RequestId, message: Envelope, frame: Frame) -> None:
        public_id = self.hub.public_id(backend_id)
        session.questions[public_id] = Question(backend_id, _thread_id_of(message))
        session.wire.send(frame if public_id == backend_id else envelope.amended(frame, id=public_id))

    def _watch(self, session: Session, method: str, message: Envelope, frame: Frame) -> Frame | None:
        """Learn from a notification, and return the frame to pass on, if any."""
        hub, params = self.hub, envelope.members(message.params)
        if method in holds.ENDED_BY:
            session.holds.end(method, params)
            hub.touch()
        elif method == "thread/settings/updated":
            if (thread := hub.book.get(text(params, "threadId"))) and thread.rights and not thread.fault:
                hub.book.set_rights(thread, thread.rights.notified(table(params, "threadSettings")))
            if thread and thread.corrected:  # Codex can announce that long after its reply
                return None
        elif method == "thread/deleted" and params.get("threadId") in hub.discarded:
            return None
        elif method == "serverRequest/resolved" and isinstance(backend_id := params.get("requestId"), int | str):
            public_id = hub.public_id(backend_id)
            session.questions.pop(public_id, None)
            if public_id != backend_id:
                return envelope.with_params(frame, message.params, {"requestId": public_id})
        return frame
