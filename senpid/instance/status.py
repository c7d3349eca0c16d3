"""The status object, which docs/cli.md describes. Every member is named here, so it has one shape in every state."""

from collections.abc import Sequence

from senpid import __version__
from senpid.instance.paths import Instance
from senpid.protocol.types import Json


def backend_status(
    *,
    kind: str | None = None,
    state: str | None = None,
    pid: int | None = None,
    version: str | None = None,
    restarts: int = 0,
    memory_bytes: int = 0,
    binary: str | None = None,
    binary_changed: bool = False,
    error: str | None = None,
) -> Json:
    return {
        "kind": kind,
        "state": state,
        "pid": pid,
        "version": version,
        "restarts": restarts,
        "memory_bytes": memory_bytes,
        "binary": binary,
        "binary_changed": binary_changed,
        "error": error,
    }


def instance_status(
    instance: Instance,
    status: str,
    *,
    pid: int | None = None,
    code_changed: bool = False,
    reexecs: int = 0,
    listeners: Sequence[str] = (),
    token_file: object = None,
    clients: int = 0,
    threads: Json | None = None,
    active_turns: int = 0,
    awake_because: Sequence[str] = (),
    keeping_awake: Sequence[Json] = (),
    idle_timeout: str | None = None,
    thread_idle_timeout: str | None = None,
    stopping: bool = False,
    reload_pending: bool = False,
    needs_reload: Sequence[str] = (),
    problems: Sequence[str] = (),
    notify_error: str | None = None,
    socket_activated: bool = False,
    waiting_on_socket: bool = False,
    backend: Json | None = None,
) -> Json:
    """The defaults describe an instance that has no supervisor."""
    return {
        "status": status,
        "name": instance.name,
        "pid": pid,
        "version": __version__,
        "code_changed": code_changed,
        "reexecs": reexecs,
        "listen": listeners[0] if listeners else None,
        "listeners": list(listeners),
        "token_file": str(token_file) if token_file else None,
        "clients": clients,
        "threads": threads,
        "active_turns": active_turns,
        "awake_because": list(awake_because),
        "keeping_awake": list(keeping_awake),
        "idle_timeout": idle_timeout,
        "thread_idle_timeout": thread_idle_timeout,
        "stopping": stopping,
        "reload_pending": reload_pending,
        "needs_reload": list(needs_reload),
        "problems": list(problems),
        "notify_error": notify_error,
        "socket_activated": socket_activated,
        "waiting_on_socket": waiting_on_socket,
        "backend": backend or backend_status(),
    }
