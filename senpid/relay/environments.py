"""Giving each thread the environment of the local client that it belongs to.

Environments are secrets, so they are kept in memory only, each once, under a digest. A thread keeps its
environment through sleeps and crashes, and for a while after it has been unloaded. Only PATH and VIRTUAL_ENV
go into its record, so that its tools are still found after the supervisor has restarted.
"""

from collections.abc import Mapping

from senpid.protocol.overrides import beneath, merged
from senpid.protocol.types import Json
from senpid.relay import threads
from senpid.relay.actions import SaveRights
from senpid.relay.backends import codex_environment
from senpid.relay.context import Context
from senpid.relay.fields import table, text
from senpid.relay.permissions import Rights, Settings
from senpid.relay.state import Client, Request, State, Thread

RECORDED = ("PATH", "VIRTUAL_ENV")
BUILT_IN_PARAM = "senpidEnvironment"
_MAX_THREADS = 2000
_TIDY_EVERY = 64
# These differ from one terminal or one command to the next, which is no reason to load a thread again.
_VOLATILE = frozenset(
    """_ PWD OLDPWD SHLVL LINES COLUMNS WINDOWID TMUX TMUX_PANE STY WINDOW GPG_TTY SSH_TTY SSH_CLIENT SSH_CONNECTION
    XDG_SESSION_ID TERM_SESSION_ID ITERM_SESSION_ID KITTY_WINDOW_ID WEZTERM_PANE GNOME_TERMINAL_SCREEN
    INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID""".split()  # noqa: SIM905
)
_LOST = (
    "This thread's environment was lost when senpid restarted, apart from PATH and VIRTUAL_ENV. "
    "Resume it from a shell in its folder to give it that shell's."
)


def meet(state: State, client: Client, digest: str, variables: dict[str, str]) -> None:
    client.environment = digest
    if digest not in state.environments and len(state.environments) % _TIDY_EVERY == _TIDY_EVERY - 1:
        used = {*state.thread_environments.values(), *(each.environment for each in state.clients.values())}
        state.environments = {key: kept for key, kept in state.environments.items() if key in used}
    state.environments[digest] = variables


def assign(state: State, thread_id: str, digest: str) -> None:
    assigned = state.thread_environments
    assigned.pop(thread_id, None)
    if digest:
        assigned[thread_id] = digest
    if len(assigned) > _MAX_THREADS and (oldest := next((key for key in assigned if key not in state.threads), None)):
        del assigned[oldest]


def offered(state: State, client: Client | None, folder: str) -> str:
    """The environment that a client's resume or fork of a thread in that folder brings, if any."""
    if client is None or client.keeps_environments or not (folder and client.cwd):
        return ""
    return client.environment if (client.cwd + "/").startswith(folder.rstrip("/") + "/") else ""


def is_news(context: Context, client: Client, request: Request, thread: Thread) -> bool:
    """Whether this resume should change the environment of a thread that is on the books."""
    state = context.state
    digest = offered(state, client, text(request.params, "cwd") or thread.cwd)
    held = state.thread_environments.get(thread.id, "")
    if not digest or digest == held or thread.parent_id or thread.ephemeral:
        return False
    if threads.is_busy(context, thread) or thread.goal_active or thread.requests:
        return False
    return not held or _stable(state.environments[held]) != _stable(state.environments[digest])


def _stable(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in _VOLATILE}


def recorded_part(state: State, digest: str) -> dict[str, str]:
    variables = state.environments.get(digest, {})
    return {name: variables[name] for name in RECORDED if name in variables}


def record_if_due(context: Context, thread: Thread) -> None:
    if thread.record_is_due:
        thread.record_is_due = False
        variables = recorded_part(context.state, context.state.thread_environments.get(thread.id, ""))
        context.actions.append(SaveRights(0, thread.id, "", Rights(Settings(), variables=variables)))


def _variables(state: State, digest: str, recorded: Mapping[str, str]) -> dict[str, str]:
    given = state.variables
    return given.passed | state.environments.get(digest, given.baseline | dict(recorded)) | given.imposed


def for_load(state: State, digest: str, recorded: dict[str, str], params: Json, config: Json) -> Json:
    """The members to add to a start, resume or fork. `params` are those so far, and `config` is the backend's."""
    variables, stated = _variables(state, digest, recorded), table(params, "config")
    if not state.kind.forgets_rights:
        return {BUILT_IN_PARAM: variables} if digest or recorded else {}
    if state.kind.has_config:
        ours = codex_environment.for_thread(state, variables, bool(digest), config, params)
        return {"config": merged(beneath(ours, stated), ours)} if ours else {}
    tools = recorded_part(state, digest) or recorded
    return {"config": beneath({"shell_environment_policy": {"set": tools}}, stated)} if tools else {}


def for_command(state: State, client: Client, params: Json, config: Json) -> Json:
    """The same for a `command/exec` or `process/spawn`, which belongs to no thread."""
    folder = {"cwd": client.cwd} if client.cwd and params.get("cwd") is None else {}
    variables = _variables(state, client.environment, {})
    if not state.kind.forgets_rights:
        return folder | ({BUILT_IN_PARAM: variables} if client.environment else {})
    if not state.kind.has_config:
        return folder
    return folder | {"env": codex_environment.for_command(state, variables, config) | table(params, "env")}


def to_lend(state: State, digest: str, params: Json, config: Json) -> dict[str, str]:
    """Variables that the backend's own process must have for this thread, and lacks."""
    if not (digest and state.kind.has_config):
        return {}
    needed = codex_environment.lent_variables(state, _variables(state, digest, {}), config, params)
    return {name: value for name, value in needed.items() if name not in state.variables.backend}


def warn(context: Context, client: Client, thread: Thread) -> None:
    """Before a client's turn."""
    if thread.environment_lost:
        thread.environment_lost = False
        context.notify(client, "warning", {"threadId": thread.id, "message": _LOST})
    if client.environment and not client.warned:
        client.warned, own, given = True, context.state.environments[client.environment], context.state.variables
        if names := [name for name, value in given.credentials.items() if own.get(name, value) not in (value, "")]:
            message = (
                f"This shell's {' and '.join(names)} differs from that of the senpid instance, and the instance's is "
                "used. To use this shell's, start an instance of its own from here with `senpid start -n NAME`."
            )
            context.notify(client, "warning", {"threadId": thread.id, "message": message})
