"""The relay's only entry: an event goes in, and actions come out.

`handle` never calls out, so nothing can re-enter it. It applies the event to the state, and then settles:
it gets to whatever the event has unblocked, until nothing is left. Anything that takes more than one request
is a task, which is data too, and goes on when its answers are in. Between two events, `State` is all there is.

    a client's frame      routing.py -> connections.py, or loading.py for a start, fork or resume
    the backend's frame   backend_frames.py -> replies.py, notifications.py (monitor.py), approvals.py
    time passing          idle.py, replies.py
    a backend comes, goes restore.py
"""

from collections.abc import Callable
from typing import Any

from senpid.protocol.types import Json
from senpid.relay import (
    activity,
    backend_frames,
    connections,
    events,
    greeting,
    idle,
    inspection,
    interrupts,
    jobs,
    loading,
    methods,
    monitor,
    pools,
    replies,
    report,
    restore,
    routing,
    threads,
    work,
)
from senpid.relay import state as model
from senpid.relay.actions import Action, BackendLost, Changed, Done
from senpid.relay.backends import codex, last_thread
from senpid.relay.context import Context
from senpid.relay.state import Client, Load, Phase, State

_CHANGED = Changed()
_TICK_SECONDS = 0.02  # ticks come no closer than this, as each looks at every thread


class Relay:
    def __init__(self, state: State) -> None:
        self._state = state
        self._context = Context(state)

    def handle(self, event: events.Event, now: float, wall: float) -> list[Action]:
        """The caller must carry out the actions in order, and send a `Tick` at `next_tick`.

        `now` is monotonic, and `wall` is the time of day.
        """
        context = self._context
        context.now, context.wall, context.actions, context.changed = now, wall, [], False
        _HANDLERS[type(event)](context, event)
        if context.connections or context.tasks or context.threads or context.clients:
            _settle(context)
        if self._state.queue:
            connections.send_queued(context)
        if context.changed:
            context.actions.append(_CHANGED)
        return context.actions

    # Questions. None of them changes anything.

    @property
    def state(self) -> State:
        """For a snapshot. It holds prompts, approvals and environments."""
        return self._state

    @property
    def next_tick(self) -> float | None:
        return self._state.next_tick

    @property
    def phase(self) -> Phase:
        return self._state.phase

    @property
    def kind(self) -> str:
        return self._state.kind_name

    @property
    def active_at(self) -> float:
        """When the backend last had work."""
        return self._state.active_at

    @property
    def has_old_account(self) -> bool:
        return self._state.has_old_account

    @property
    def is_outdated(self) -> bool:
        """Whether the backend should be replaced at its next quiet moment."""
        return self._state.has_old_account or self._state.lacks_variables

    @property
    def lent(self) -> dict[str, str]:
        """Variables that the next backend must be started with."""
        return dict(self._state.lent)

    @property
    def looked_at(self) -> float:
        return self._state.looked_at

    @property
    def waiting_jobs(self) -> list[str]:
        """The threads whose job is to go on later."""
        return [thread.id for thread in self._state.threads.values() if thread.job and thread.job.next_input]

    @property
    def turns_completed(self) -> int:
        return self._state.turns_completed

    @property
    def backend_version(self) -> str | None:
        return greeting.backend_version(self._state.greeting)

    @property
    def has_clients(self) -> bool:
        """Watchers do not count: they connect again to the next supervisor."""
        return len(self._state.clients) > len(self._state.watchers)

    @property
    def has_subscribers(self) -> bool:
        return any(client.subscriptions for client in self._state.clients.values())

    @property
    def is_hearing(self) -> bool:
        return any(each.open and each.dialled for each in self._state.connections.values())

    @property
    def needs_backend(self) -> bool:
        state = self._state
        is_awaited = bool(state.cut_turns) or any(client.waiting for client in state.clients.values())
        return is_awaited or any(thread.cut or idle.wakes_by_itself(thread) for thread in state.threads.values())

    def _at(self, now: float) -> Context:
        self._context.now = now
        return self._context

    def awake_because(self, now: float) -> list[str]:
        return work.summary(work.everything(self._at(now)))

    def keeping_awake(self, now: float) -> list[Json]:
        return report.keeping_awake(self._at(now))

    def busy_threads(self, now: float) -> list[report.BusyThread]:
        return report.busy_threads(self._at(now))

    def requests_in_flight(self) -> int:
        return sum(1 for _ in work.requests_in_flight(self._context))

    def only_polls_in_flight(self, now: float) -> bool:
        return work.is_only_polls(self._at(now))

    def thread_counts(self) -> Json:
        return report.thread_counts(self._state)

    def connections(self) -> list[Json]:
        return report.connections(self._state)


def _settle(context: Context) -> None:
    """Older requests come first, and a thread is put to sleep only when none is left to use it."""
    state, to_review = context.state, dict[str, None]()
    while True:
        if context.connections:
            if connection := state.connections.get(_take(context.connections)):
                backend_frames.read_unread(context, connection)
        elif context.tasks:
            if (task := state.tasks.get(_take(context.tasks))) and not task.waiting:
                _TASKS[type(task)](context, task)
                if not task.waiting:
                    state.tasks.pop(task.id, None)
        elif context.threads:
            to_review[thread_id := _take(context.threads)] = None
            if (thread := state.threads.get(thread_id)) and thread.waiting:
                routing.release_thread(context, thread)
        elif context.clients:
            if client := state.clients.get(_take(context.clients)):
                routing.release_client(context, client)
        elif to_review:
            if thread := state.threads.get(_take(to_review)):
                idle.review(context, thread)
        else:
            return


def _take(ordered: dict[Any, None]) -> Any:
    del ordered[key := next(iter(ordered))]
    return key


def _received(context: Context, event: events.Received) -> None:
    if event.link < 0:
        if connection := context.state.connections.get(event.link):
            backend_frames.receive(context, connection, event.frame)
    elif client := context.state.clients.get(event.link):
        routing.receive(context, client, event.frame)


def _connected(context: Context, event: events.Connected) -> None:
    context.state.clients[event.link] = Client(event.link, event.peer)
    context.changed = True


def _closed(context: Context, event: events.Closed) -> None:
    state = context.state
    context.changed = True
    if client := state.clients.get(event.link):
        _disconnect(context, client)
    elif event.link == state.monitor:
        context.monitor.open = False
        context.actions.append(BackendLost())
    elif connection := state.connections.get(event.link):
        restore.connection_lost(context, connection)


def _disconnect(context: Context, client: Client) -> None:
    state = context.state
    for thread_id in sorted(client.subscriptions):
        threads.unsubscribe(context, client, state.threads[thread_id])
    for thread in state.threads.values() if client.waiting else ():
        if thread.waiting:
            thread.waiting = [request for request in thread.waiting if request.client != client.id]
            context.review(thread)
    pools.leave(state, client.id)
    state.watchers.pop(client.id, None)
    del state.clients[client.id]
    if connection := state.connections.get(client.connection):
        for pending in connection.pending.values():
            if pending.request or pending.method not in methods.LOADS:
                pending.due = context.now + connections.QUICK_SECONDS
                context.tick_at(pending.due)
        replies.close_if_unneeded(context, connection)


def _tick(context: Context, event: events.Tick) -> None:
    state = context.state
    state.next_tick = None
    connections.queue_retries(context)
    replies.stop_waiting_for_overdue(context)
    for thread in state.threads.values():
        if thread.due is not None and thread.due <= context.now:
            thread.due = None
            context.review(thread)
        elif thread.due is not None:
            context.tick_at(max(thread.due, context.now + _TICK_SECONDS))


def _configured(context: Context, event: events.Configured) -> None:
    context.state.policy = event.policy
    context.threads |= dict.fromkeys(context.state.threads)


def _turns_refused(context: Context, event: events.TurnsRefused) -> None:
    context.state.refusal = event.reason
    context.threads |= dict.fromkeys(context.state.threads)


def _backend_changed(context: Context, event: events.BackendChanged) -> None:
    context.state.backend_state = event.state
    activity.publish(context, "backend", None, state=event.state)


def _backend_leaving(context: Context, event: events.BackendLeaving) -> None:
    if context.state.phase is not Phase.DOWN:
        context.state.phase = Phase.LEAVING


def _backend_failed(context: Context, event: events.BackendFailed) -> None:
    restore.end_cut_turns(context, {})
    for thread in context.state.threads.values():
        jobs.give_up(context, thread)
        thread.starts_itself &= thread.goal_active
    routing.refuse_all(context, event.reason)
    context.threads |= dict.fromkeys(context.state.threads)


def _account_changed(context: Context, event: events.AccountChanged) -> None:
    context.state.has_old_account, context.changed = event.is_old and context.state.phase is not Phase.DOWN, True


def _rights_read(context: Context, event: events.RightsRead) -> None:
    if isinstance(load := context.state.tasks.get(event.task), Load):
        load.variables = event.rights.variables if event.rights else {}
        if context.state.kind.forgets_rights:
            load.recorded = event.rights
            load.errors |= {loading.RECORD: event.error} if event.error else {}
        context.answer(load.id)


def _survey(context: Context, command: events.Survey | events.Retire) -> None:
    state, retire = context.state, isinstance(command, events.Retire)
    if state.phase is not Phase.SERVING:
        context.actions.append(Done(command.number, {"reasons": ["the backend is not ready"]}))
    elif retire and (report.busy_threads(context) or any(work.requests_in_flight(context))):
        context.actions.append(Done(command.number, {"reasons": work.summary(work.everything(context))}))
    else:
        context.begin(model.Survey(retire, command_id=command.number))
        if retire:
            state.phase = Phase.SURVEYING


def _interrupt(context: Context, command: events.Interrupt) -> None:
    thread = context.state.threads.get(command.thread_id)
    if thread and jobs.cancel(context, thread):
        context.actions.append(Done(command.number, {"turn": thread.turn_id}))
    elif context.state.monitor:
        context.begin(model.Interruption(command.thread_id, command_id=command.number))
    else:
        context.actions.append(Done(command.number, error=restore.GONE))


_HANDLERS: dict[type[events.Event], Callable[[Context, Any], object]] = {
    events.Received: _received,
    events.Connected: _connected,
    events.Closed: _closed,
    events.Tick: _tick,
    events.Configured: _configured,
    events.Touched: lambda context, _: context.touch(),
    events.TurnsRefused: _turns_refused,
    events.BackendChanged: _backend_changed,
    events.BackendLeaving: _backend_leaving,
    events.BackendGone: lambda context, event: restore.let_go(context, event.reason, crashed=event.crashed),
    events.BackendFailed: _backend_failed,
    events.AccountChanged: _account_changed,
    events.Inspected: inspection.finish,
    events.RightsRead: _rights_read,
    events.RightsSaved: lambda context, event: context.answer(event.task),
    events.Attach: restore.attach,
    events.Survey: _survey,
    events.Retire: _survey,
    events.Interrupt: _interrupt,
}

_TASKS: dict[type[model.Task], Callable[[Context, Any], object]] = {
    model.Startup: restore.start_up,
    model.Load: loading.advance,
    model.Survey: restore.survey,
    model.Doze: idle.doze,
    model.Watch: monitor.watched,
    model.QueueCheck: monitor.queue_checked,
    model.OutcomeCheck: jobs.outcome_checked,
    model.JobTurn: jobs.turn_started,
    model.LastThread: last_thread.advance,
    model.CommandConfig: inspection.command_configured,
    model.Discard: codex.discard,
    model.Interruption: interrupts.advance,
    model.Delivery: replies.deliver,
    model.LeavePool: pools.finish_leaving,
    model.HangUp: restore.hang_up,
}
