"""What the relay must find out before a request can be routed. The client's later requests wait meanwhile."""

from senpid.protocol import envelope
from senpid.relay import connections, environments, methods
from senpid.relay.actions import CheckAccount, Inspect
from senpid.relay.backends import last_thread
from senpid.relay.context import Context
from senpid.relay.events import Inspected
from senpid.relay.fields import table, text
from senpid.relay.state import Client, CommandConfig, LastThread, Phase, Request


def begin(context: Context, client: Client, request: Request) -> bool:
    """False if there is nothing to find out."""
    state, method = context.state, request.method
    is_about_place = (
        method in methods.LOADS or method in methods.RUNS_COMMAND or last_thread.is_asked_by(client, request)
    )
    uses_account = state.kind.has_config and (method == methods.START or method in methods.USES_MODEL)
    rollout = text(request.params, "path") if method in methods.LOADS else ""
    lacks_environment = state.policy.client_environments and not client.environment
    if method == methods.START and text(request.params, "cwd") and not lacks_environment:
        is_about_place = False  # the client's process has nothing to add
    pid = client.peer.pid if is_about_place else None
    if not (pid or rollout or uses_account or method in methods.RUNS_COMMAND):
        return False
    client.inspecting = True
    with_environment = bool(pid) and lacks_environment
    if uses_account:
        context.actions.append(CheckAccount())
    context.actions.append(Inspect(client.id, pid, with_environment, rollout))
    return True


def finish(context: Context, event: Inspected) -> None:
    state = context.state
    client = state.clients.get(event.client)
    if client is None or not client.inspecting:
        return
    request = client.held[0]
    # Codex goes by the path, and rights are known by the id.
    request.inspected, request.thread_id = True, event.thread_id or request.thread_id
    if event.process:
        client.cwd, client.lists_all = event.process.cwd, event.process.lists_all
        if event.process.digest:
            environments.meet(state, client, event.process.digest, event.process.variables)
    if state.phase is not Phase.SERVING:
        request.inspected = False  # the next backend may be another kind, with another config
    elif last_thread.is_asked_by(client, request):
        context.begin(LastThread(client.id))
        return
    elif request.method in methods.RUNS_COMMAND:
        task = context.begin(CommandConfig(client.id))
        if state.kind.has_config and request.method == "command/exec":
            connections.ask(context, task, "config/read", {})
        return
    client.inspecting = False
    context.clients[client.id] = None


def command_configured(context: Context, task: CommandConfig) -> None:
    client = context.state.clients.get(task.client)
    if client and client.inspecting:
        request = client.held[0]
        if not task.errors:  # or the backend will refuse the command for the same reason
            changes = environments.for_command(
                context.state, client, request.params, table(task.results, "config/read", "config")
            )
            client.count_waiting(request, -1)
            request.frame = envelope.with_params(request.frame, envelope.parse(request.frame).params, changes)
            client.count_waiting(request, +1)
        client.inspecting = False
        context.clients[client.id] = None


def abandon(context: Context, task: LastThread | CommandConfig) -> None:
    if (client := context.state.clients.get(task.client)) and client.inspecting:
        client.inspecting = client.held[0].inspected = False
