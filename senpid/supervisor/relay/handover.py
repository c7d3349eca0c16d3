"""Handing the clients from one backend to the next."""

from senpid.instance.backends import BackendKind
from senpid.protocol.errors import INTERNAL_ERROR, RpcError
from senpid.supervisor.relay import last_failure, restore, work
from senpid.supervisor.relay import monitor as monitoring
from senpid.supervisor.relay.hub import Hub, Surroundings
from senpid.supervisor.relay.promise import together
from senpid.supervisor.relay.router import Router
from senpid.supervisor.relay.threads import IDLE
from senpid.supervisor.relay.upstream import BackendGone, Upstream
from senpid.supervisor.rights_store import RightsFolder as RightsStore


class Relay:
    """Call `attach` when a backend listens, and `detach` when it has gone or is about to.

    The coroutines here are run with `promise.launch`, and raise BackendGone if it goes meanwhile.
    """

    def __init__(self, outside: Surroundings, kind: BackendKind, store: RightsStore) -> None:
        self.hub = Hub(outside, kind, store)
        self.router = Router(self.hub)
        self._cut_reason = ""

    async def attach(self) -> None:
        """Restore threads and clients on a new backend, then let the held requests through."""
        hub = self.hub
        monitor = await monitoring.connect(hub)
        await restore.load_threads(hub, monitor)
        restore.end_cut_turns(hub, await restore.read_cut_turns(hub, monitor), self._cut_reason)
        self._cut_reason = ""
        sessions = [session for session in hub.sessions if session.hello is not None]
        await together(restore.rejoin(hub, session, self.router.dial(session)) for session in sessions)
        # One client's resume echoes to the others, so the replay ends for all of them together. And a
        # thread that the monitor still held would ignore the overrides in a client's resume.
        leaving = [monitor.try_ask("thread/unsubscribe", {"threadId": thread.id}) for thread in hub.book]
        await together([*leaving, *(monitoring.flush(session) for session in sessions)])
        if not monitor.open:
            raise BackendGone
        for session in sessions:
            session.replaying = False
        hub.serving = True
        hub.touch()
        self.router.release()

    def detach(self, reason: str) -> None:
        """Let go of the backend. What was in flight is answered with `reason`; clients stay connected."""
        hub = self.hub
        if self._cut_reason:
            self.end_cut_turns()  # this backend did not get far enough to say how they ended
        self._cut_reason = reason
        monitor, hub.monitor, hub.serving = hub.monitor, None, False
        if monitor:
            monitor.close()
        for session in [*hub.sessions, *hub.departed]:
            self.router.cut(session, reason)
        hub.departed.clear()
        hub.retire_question_ids()
        hub.remote_control = False
        for thread in hub.book:
            if thread.active:
                hub.cut_threads.append(thread.id)
                thread.status, thread.used_at = IDLE, hub.outside.now()
            thread.turn_expected_until, thread.terminals = 0.0, 0
            thread.failure_forgotten |= thread.status == last_failure.FAILED
        hub.outside.changed()
        self.router.release()

    def hold_requests(self) -> None:
        """For a backend that is on its way out, but whose last frames are still being read."""
        self.hub.serving = False

    def end_cut_turns(self) -> None:
        """End the turns that `detach` cut, when no backend will come to say how they were stored."""
        restore.end_cut_turns(self.hub, {}, self._cut_reason)

    async def detach_if_quiet(self) -> list[str]:
        """Detach if nothing would be lost; otherwise return what is in the way."""
        hub = self.hub
        if not (hub.monitor and hub.serving):
            return ["the backend is not ready"]
        if work.busy_threads(hub) or work.requests_in_flight(hub):
            return work.awake_because(hub)
        hub.serving = False  # a request that comes during the survey must not start anything
        await monitoring.survey(hub, hub.monitor)
        await together(monitoring.flush(session) for session in hub.sessions if session.hello)
        if not (hub.monitor and hub.monitor.open):
            raise BackendGone
        if reasons := work.awake_because(hub):
            hub.serving = True
            self.router.release()
        else:
            for session in hub.sessions:
                for turn in session.turns:  # the backend never announced these, and is idle
                    session.turns.leave(turn.thread_id)
            self.detach("the backend was stopped")
        return reasons

    def refuse_held(self, reason: str) -> None:
        self.end_cut_turns()
        for session in self.hub.sessions:
            while session.held:
                message, _ = session.take_held()
                if message.id is not None:
                    session.refuse(message.id, RpcError(INTERNAL_ERROR, reason))

    @property
    def has_held_requests(self) -> bool:
        return any(session.held for session in self.hub.sessions)

    @property
    def owes_endings(self) -> bool:
        return self.hub.monitor is None and any(list(session.turns) for session in self.hub.sessions)

    @property
    def frames_heard(self) -> int:
        """A number that changes whenever the backend sends something."""
        return sum(upstream.frames_heard for upstream in self._upstreams())

    @property
    def is_hearing(self) -> bool:
        return any(upstream.open for upstream in self._upstreams())

    def _upstreams(self) -> list[Upstream]:
        upstreams = [self.hub.monitor, *(session.upstream for session in self.hub.sessions)]
        return [upstream for upstream in upstreams if upstream]
