"""A turn's options, as the requests that open its thread and start it.

A new thread takes its settings in `thread/start`. An existing one takes them in `turn/start`, wherever that
has a member for them. Codex silently ignores the settings in a resume of a thread that is busy or open
elsewhere, and a turn that waits for another must not change the rights of the one that is running.
"""

from typing import NamedTuple

from senpid.errors import SenpidError
from senpid.jobs import sandbox, threads
from senpid.jobs.config_flags import is_in_other_hands
from senpid.jobs.connection import Connection
from senpid.protocol.types import Json

APPROVAL_POLICIES = ("untrusted", "on-request", "never")
# Marks a thread as a script's, as opposed to a conversation that a person would want to go back to.
SCRIPTED = "exec"

# The config keys that a request has a member for. Only as a member does Codex take the policy `untrusted`.
_START_MEMBERS = {"model": "model", sandbox.MODE: "sandbox", "approval_policy": "approvalPolicy"}
_TURN_MEMBERS = {"model": "model", "model_reasoning_effort": "effort", "approval_policy": "approvalPolicy"}


class Job(NamedTuple):
    input: list[Json]
    config: Json  # Codex's config keys, nested; see `with_settings`
    folder: str | None = None  # None is the current folder for a new thread, and its own for an existing one
    more_folders: tuple[str, ...] = ()  # writable too
    output_schema: Json | None = None
    title: str | None = None
    source: str = SCRIPTED
    ephemeral: bool = False
    steer: bool = False  # join a running turn, rather than wait for its end
    detached: bool = False


class Opened(NamedTuple):
    """A thread that this connection is subscribed to, and the `turn/start` params that run the job in it."""

    thread_id: str
    turn_params: Json
    running_turn: Json | None = None  # somebody else's, with its items so far


def with_settings(
    config: Json, *, model: str | None, mode: str | None, approval: str | None, effort: str | None = None
) -> Json:
    """The options that have a flag of their own, over those given with `-c`. `mode` is the sandbox's."""
    sandbox.check(config)
    stated = {"model": model, "model_reasoning_effort": effort, sandbox.MODE: mode, "approval_policy": approval}
    config = config | {key: value for key, value in stated.items() if value}
    if sandbox.MODE in config:
        config.pop(sandbox.PROFILE, None)
    return config


def start_thread(connection: Connection, job: Job) -> Opened:
    folder = job.folder or threads.working_folder()
    config = dict(job.config)
    params = {member: config.pop(key) for key, member in _START_MEMBERS.items() if key in config}
    params |= {
        "cwd": folder,
        "config": config or None,
        "threadSource": job.source,
    }
    if rights := sandbox.for_first_turn(connection, job.config, folder):
        params["sandbox"] = sandbox.READ_ONLY
    if job.ephemeral:
        params["ephemeral"] = True
    if job.more_folders:
        params["runtimeWorkspaceRoots"] = [folder, *job.more_folders]
    thread_id = connection.call("thread/start", params)["thread"]["id"]
    _name(connection, thread_id, job)
    turn = _turn_params(thread_id, job) | rights
    if rights and not job.config.keys() & {sandbox.MODE, sandbox.PROFILE, sandbox.WORKSPACE}:
        turn["senpid"]["defaultSandbox"] = True  # so that the thread follows the config if that is tightened
    return Opened(thread_id, turn)


def resume_thread(connection: Connection, job: Job, thread: Json) -> Opened:
    thread_id, config = thread["id"], dict(job.config)
    settings = {member: config.pop(key) for key, member in _TURN_MEMBERS.items() if key in config}
    mode = config.pop(sandbox.MODE, None)
    config.pop(sandbox.WORKSPACE, None)
    # Only a resume tells of the items of a running turn, and with them what a waiting file change would do.
    params: Json = {"threadId": thread_id, "excludeTurns": True, "initialTurnsPage": {"limit": 1, "itemsView": "full"}}
    if config:
        if is_in_other_hands(connection.instance, thread_id):
            message = f"--config {', '.join(config)} cannot be applied to a thread that is busy or open elsewhere"
            raise SenpidError(message, "try again once it is idle and closed, or start a new thread")
        params["config"] = config
    if mode and thread["status"]["type"] == "notLoaded":
        params["sandbox"] = mode  # a goal would start a turn of its own as soon as the thread is loaded
    resumed = connection.call("thread/resume", params)
    folder = job.folder or resumed["cwd"]
    if job.folder:
        settings["cwd"] = folder
    if job.more_folders:
        settings["runtimeWorkspaceRoots"] = [folder, *job.more_folders]
    settings |= sandbox.for_later_turn(connection, job.config, folder, resumed["sandbox"])
    _name(connection, thread_id, job)
    turns = (resumed.get("initialTurnsPage") or {}).get("data", [])
    running = next((turn for turn in turns if turn["status"] == "inProgress"), None)
    return Opened(thread_id, _turn_params(thread_id, job) | settings, running)


def _name(connection: Connection, thread_id: str, job: Job) -> None:
    if job.title:
        connection.call("thread/name/set", {"threadId": thread_id, "name": job.title})


def _turn_params(thread_id: str, job: Job) -> Json:
    """`senpid` is for the supervisor: `wait` for the running turn to end, and treat this one as a detached `job`."""
    wishes = {name: True for name, wanted in (("wait", not job.steer), ("job", job.detached)) if wanted}
    params: Json = {"threadId": thread_id, "input": job.input, "senpid": wishes}
    return params if job.output_schema is None else params | {"outputSchema": job.output_schema}
