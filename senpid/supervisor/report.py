"""The status object, and the facts about processes that go into it."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from senpid import __version__
from senpid.instance.durations import format_duration
from senpid.instance.memory import resident_bytes_of_tree
from senpid.instance.token import token_path
from senpid.protocol.envelope import Json
from senpid.relay.fields import text
from senpid.supervisor.relay import work

if TYPE_CHECKING:
    from senpid.supervisor.daemon import Daemon


def status_of(daemon: "Daemon", *, verbose: bool = False) -> Json:
    keeper, hub, urls = daemon.keeper, daemon.keeper.relay.hub, daemon.premises.urls
    process, settings = keeper.process, keeper.settings
    token_file = token_path(daemon.instance, settings.ws_auth)
    busy = work.busy_threads(hub)
    clients = [session for session in hub.sessions if session.origin["pid"] != os.getpid()]
    status = {
        "status": "running",
        "name": daemon.instance.name,
        "pid": os.getpid(),
        "version": __version__,
        "listen": urls[0],
        "listeners": urls,
        "token_file": str(token_file) if token_file else None,
        "clients": len(clients),
        "active_turns": len(busy),
        "awake_because": work.awake_because(hub),
        "idle_timeout": format_duration(settings.idle_timeout),
        "stopping": daemon.stopping,
        "reload_pending": daemon.reloader.obstacle is not None,
        "socket_activated": daemon.premises.socket_activated,
        "backend": {
            "kind": settings.kind.name,
            "state": keeper.state,
            "pid": process.pid if process and process.exit_code is None else None,
            "version": hub.greeting.backend_version,
            "restarts": keeper.lifecycle.restarts,
            "memory_bytes": resident_bytes_of_tree(process.pid) if process else 0,
            "binary": keeper.program,
            "binary_changed": bool(process and process.is_outdated),
            "error": keeper.failure.message if keeper.failure else None,
        },
    }
    if verbose:
        status["busy_threads"] = [work.describe(thread) for thread in busy]
        status["connections"] = [
            session.origin
            | {
                "name": text(session.hello, "clientInfo", "name") or None,
                "threads": sorted(session.subscriptions),
            }
            for session in clients
        ]
    return status


def peer_cwd(pid: int | None) -> str | None:
    """A client's working folder, if that is a place where a thread could work."""
    import psutil

    with suppress(psutil.Error, OSError):
        cwd = psutil.Process(pid).cwd() if pid else ""
        if cwd != "/" and os.path.isdir(cwd) and cwd.isprintable():
            return cwd
    return None
