"""Handing the clients from one backend to the next.

When a backend goes, every request in flight gets an error, every open approval is withdrawn, and every thread
is asleep. The next backend is told what the last one held in memory, and asked how the cut turns were stored,
so that each can be ended truthfully. Then the clients are connected again, and requests pass. No thread is
loaded until something needs it.
"""

from senpid.protocol import close_codes
from senpid.protocol.types import CANNOT_RESUME, Json
from senpid.relay import (
    activity,
    approvals,
    backend_frames,
    connections,
    idle,
    inspection,
    jobs,
    lifetime,
    loading,
    monitor,
    open_turns,
    operations,
    pools,
    replies,
    suspects,
    threads,
    volatile,
    work,
)
from senpid.relay.actions import BackendRetired, Close, Done, Log
from senpid.relay.backends import codex
from senpid.relay.context import Context
from senpid.relay.events import Attach
from senpid.relay.fields import dig, rows, table, text
from senpid.relay.state import (
    IDLE,
    UNLOAD_SECONDS,
    CommandConfig,
    Connection,
    CutTurn,
    Delivery,
    Discard,
    HangUp,
    JobTurn,
    LastThread,
    Load,
    Phase,
    Role,
    Startup,
    Survey,
    Thread,
    Volatile,
)
from senpid.relay.thread_states import Change

GONE = "the backend went away"


def attach(context: Context, command: Attach) -> None:
    state, kind = context.state, command.kind
    if kind != state.kind_name:  # one kind knows nothing of another's threads
        end_cut_turns(context, {})
        for thread in list(state.threads.values()):
            lifetime.forget(context, thread)
        state.kind_name, state.volatile, state.blanks = kind, Volatile(), []
    state.phase, state.started_at, state.variables = Phase.STARTING, context.now, command.variables
    state.greeting.notifications = []
    connection = connections.add(context, Role.MONITOR)
    state.monitor = connection.id
    connections.replay_hello(
        context, connection, monitor.hello(state), context.begin(Startup(command_id=command.number))
    )


def start_up(context: Context, task: Startup) -> None:
    steps = (_ask_about_the_past, _connect_clients, _pause_goals, _serve)
    if "initialize" in task.errors and not task.step:
        context.actions.append(Done(task.command_id, error=f"refused `initialize`: {task.errors['initialize']}"))
        return
    while not task.waiting and task.step < len(steps) and context.state.phase is Phase.STARTING:
        task.step += 1
        steps[task.step - 1](context, task)


def _ask_about_the_past(context: Context, task: Startup) -> None:
    """No client is connected yet, so none hears this."""
    state = context.state
    state.greeting.reply, state.greeting.names_clients = task.results["initialize"], state.kind.names_clients
    for number, (method, params) in enumerate(volatile.to_repeat(state.volatile)):
        connections.ask(context, task, method, params, f"repeating {method} {number}")
    if state.kind.echoes_resume:
        connections.ask(context, task, "config/read", {})
    latest = {"limit": 3, "sortDirection": "desc", "itemsView": "full"}
    cut_threads = [thread.id for thread in state.threads.values() if thread.cut]
    for thread_id in dict.fromkeys([*cut_threads, *(cut.turn.thread_id for cut in state.cut_turns)]):
        connections.ask(context, task, "thread/turns/list", {"threadId": thread_id} | latest, thread_id)
    for thread in state.threads.values():
        if thread.set_aside:
            connections.ask(context, task, "thread/goal/get", {"threadId": thread.id}, f"goal {thread.id}")


def _connect_clients(context: Context, task: Startup) -> None:
    state = context.state
    context.actions += [
        Log(f"{key.rpartition(' ')[0]} failed: {why}")
        for key, why in task.errors.items()
        if key.startswith("repeating")
    ]
    if config := dig(task.results, "config/read", "config"):
        delay = dig(config, "thread_unload_delay_secs")
        state.unload_seconds = float(delay) if isinstance(delay, int | float) else UNLOAD_SECONDS
        state.volatile.logins_in_memory = text(config, "cli_auth_credentials_store") == "ephemeral"
    end_cut_turns(context, task.results)
    clients = [client for client in state.clients.values() if client.hello is not None]
    clients.sort(key=lambda client: (not client.waiting, -client.used_at))
    for place, client in enumerate(clients):
        if place < state.policy.direct_connections or client.operations:
            connections.own_of(context, client, task)
        else:
            pools.of(context, client, task).members.add(client.id)


def end_cut_turns(context: Context, stored: dict[str, Json]) -> None:
    open_turns.end_cut_turns(context, stored)
    for thread in context.state.threads.values():
        if thread.cut:
            thread.cut, past = False, rows(stored, thread.id, "data")
            record = next((table(turn) for turn in past if text(turn, "id") == thread.turn_id), {})
            ended = open_turns.as_cut(thread.turn_id, record, context.state.cut_reason)
            jobs.turn_ended(context, thread, ended, cut=thread.cut_commands)
            context.review(thread)


def _pause_goals(context: Context, task: Startup) -> None:
    for thread in context.state.threads.values():
        if thread.set_aside and text(task.results, f"goal {thread.id}", "goal", "status") == "active":
            params = {"threadId": thread.id, "status": "paused", "origin": "automatic"}
            connections.ask(context, None, "thread/goal/set", params)


def _serve(context: Context, task: Startup) -> None:
    context.actions.append(Done(task.command_id))
    askers = [client for client in context.state.clients.values() if client.waiting]
    if askers and all(client.is_observer for client in askers):
        context.state.looked_at = context.now
    else:
        context.touch()
    _let_requests_pass(context)


def _let_requests_pass(context: Context) -> None:
    state = context.state
    state.phase = Phase.SERVING
    context.threads |= dict.fromkeys(state.threads)
    context.clients |= dict.fromkeys(client.id for client in state.clients.values() if client.held)
    codex.discard_blanks(context)


def survey(context: Context, task: Survey) -> None:
    """Catch up with the backend. To retire it, requests are held meanwhile, so that none starts anything."""
    state = context.state
    task.step += 1
    if task.step == 1:
        connections.flush(context, task)
        return
    if task.step == 2:
        idle.count_terminals(context, task, list(state.threads.values()))
        for connection in state.connections.values() if task.retire else ():
            if connection.ready and connection.open:
                connections.flush(context, task, on=connection.id)
        if task.waiting:
            return
    idle.note_terminals(context, task)
    reasons = work.summary(work.everything(context))
    if task.retire and state.phase is not Phase.SURVEYING:
        reasons = ["the backend is restarting"]
    elif task.retire and reasons:
        _let_requests_pass(context)
    elif task.retire:
        del state.tasks[task.id]
        for connection in state.connections.values():
            connection.turns.clear()  # the backend never announced these, and is idle
        for thread in filter(activity.has_open_turn, state.threads.values()):
            thread.ended_turns.append(thread.turn_id)
        let_go(context, "the backend was stopped", crashed=False)
        context.actions.append(BackendRetired())
    if task.command_id:
        context.actions.append(Done(task.command_id, {"reasons": reasons}))


def let_go(context: Context, reason: str, *, crashed: bool) -> None:
    """The backend has gone, or is about to. Clients stay connected."""
    state = context.state
    if state.phase is Phase.DOWN:
        return
    end_cut_turns(context, {})  # an earlier backend's: this one did not get far enough
    culprits = suspects.judge(context) if crashed else []
    state.phase, state.cut_reason = Phase.DOWN, reason
    while state.tasks or any(connection.unread for connection in state.connections.values()):
        _abandon_tasks(context, reason)
        for connection in list(state.connections.values()):
            connection.pauses = 0
            backend_frames.read_unread(context, connection)
    for thread in state.threads.values():
        thread.starts_itself |= (
            thread.goal_active or thread.goal_held or (thread.queued and threads.is_busy(context, thread))
        )
        thread.cut = activity.has_open_turn(thread)
        thread.cut_commands = _running_commands(context, thread) if crashed else None
    approvals.settle_all(context)
    for connection in list(state.connections.values()):
        for thread_id, turns in connection.turns.items():
            if clients := list(pools.recipients(state, connection, thread_id)):
                state.cut_turns += [CutTurn(turn, clients) for turn in turns.values()]
    for thread in state.threads.values():
        thread.attached.clear()
    for connection in list(state.connections.values()):
        replies.cut(context, connection, reason)
    for client in state.clients.values():
        _withdraw(context, client.id, reason)
        context.clients[client.id] = None
    _put_threads_to_sleep(context)
    for thread in culprits:
        suspects.set_aside(context, thread, reason)
        loading.refuse_waiting(context, thread)
    state.monitor, state.id_base, state.remote_control = 0, state.next_id_base, False
    state.queue, state.window, state.retries = [], {}, []
    state.volatile.unrepeatable_login = state.has_old_account = state.lacks_variables = False


def _running_commands(context: Context, thread: Thread) -> list[str]:
    turns = (open_turns.find(context.state.connections[each], thread.id, thread.turn_id) for each in thread.attached)
    items = [open_turns.started_item(item) for turn in turns if turn for item in turn.items.values()]
    return list(dict.fromkeys(command[:1000] for item in items if (command := text(item, "command"))))


def _abandon_tasks(context: Context, reason: str) -> None:
    tasks, context.state.tasks = context.state.tasks, {}
    for task in reversed(tasks.values()):
        if isinstance(task, Load):
            loading.abandon(context, task, reason)
        elif isinstance(task, Delivery):
            replies.deliver(context, task)
        elif isinstance(task, LastThread | CommandConfig):
            inspection.abandon(context, task)
        elif isinstance(task, JobTurn):
            jobs.turn_started(context, task)
        elif isinstance(task, Discard):
            context.state.blanks.append(task.thread_id)
        if task.command_id:
            context.actions.append(Done(task.command_id, error=GONE))


def _withdraw(context: Context, client_id: int, reason: str) -> None:
    if client := context.state.clients.get(client_id):
        approvals.withdraw(context, client)
        for method, params in operations.cut(client, reason):
            context.notify(client, method, params)


def _put_threads_to_sleep(context: Context) -> None:
    for thread in context.state.threads.values():
        if thread.active:
            context.state.cut_threads.append(thread.id)
            thread.status, thread.used_at = IDLE, context.now
        thread.status = {key: value for key, value in thread.status.items() if key != CANNOT_RESUME}
        thread.move(Change.BACKEND_GONE)
        thread.pretended = thread.announced
        thread.loaded = thread.checking = thread.expects_job = False
        thread.load, thread.terminals, thread.turn_expected_until, thread.watched_turn = 0, 0, 0.0, -1
        thread.followers.clear()
        context.review(thread)


def connection_lost(context: Context, connection: Connection) -> None:
    """Only an answer on the monitor shows that this was no crash."""
    connection.open = False
    connections.flush(context, context.begin(HangUp(connection.id)))


def hang_up(context: Context, task: HangUp) -> None:
    """A backend that lives on has dropped a connection. Its clients may have missed frames, and must know."""
    state, reason = context.state, "the backend closed this connection"
    if connection := state.connections.get(task.connection):
        users = pools.users(state, connection)
        replies.cut(context, connection, reason)
        for client_id in users:
            _withdraw(context, client_id, reason)
            context.actions.append(Close(client_id, close_codes.TRY_AGAIN_LATER, reason))
