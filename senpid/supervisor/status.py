"""What a running supervisor puts in the status object."""

import os
import resource

from senpid.instance.durations import format_duration
from senpid.instance.status import backend_status, instance_status
from senpid.instance.token import token_path
from senpid.processes.memory import descriptors_of_tree, resident_bytes_of_tree
from senpid.protocol.types import Json
from senpid.supervisor.backend import Backend
from senpid.supervisor.resources import Resources

_SPARE_DESCRIPTORS = 48  # about what a few more threads need


def status_of(
    backend: Backend,
    resources: Resources,
    *,
    stopping: bool,
    reload_pending: bool,
    changes: list[str],
    code_changed: bool,
    reexecs: int,
    verbose: bool,
) -> Json:
    relay, process, settings, now = backend.relay, backend.process, backend.settings, backend.now()
    busy = relay.busy_threads(now)
    clients = [client for client in relay.connections() if client["pid"] != os.getpid()]
    status = instance_status(
        backend.instance,
        "running",
        pid=os.getpid(),
        code_changed=code_changed,
        reexecs=reexecs,
        listeners=resources.urls,
        token_file=token_path(backend.instance, settings.ws_auth),
        clients=len(clients),
        threads=relay.thread_counts(),
        active_turns=len(busy),
        awake_because=relay.awake_because(now),
        keeping_awake=relay.keeping_awake(now),
        idle_timeout=format_duration(settings.idle_timeout),
        thread_idle_timeout=format_duration(settings.thread_idle_timeout),
        stopping=stopping,
        reload_pending=reload_pending,
        needs_reload=changes,
        problems=_problems(backend),
        notify_error=backend.hook.error,
        socket_activated=resources.socket_activated,
        backend=backend_status(
            kind=settings.kind.name,
            state=backend.state,
            pid=process.pid if process and process.exit_code is None else None,
            version=None if settings.kind.speaks_acp else relay.backend_version,  # which would be senpid's own
            restarts=backend.lifecycle.restarts,
            memory_bytes=resident_bytes_of_tree(process.pid) if process else 0,
            binary=backend.program,
            binary_changed=bool(process and process.is_outdated),
            error=backend.failure.message if backend.failure else None,
        ),
    )
    if verbose:
        status["busy_threads"] = [
            {"id": thread.id, "cwd": thread.cwd or None, "waiting_for": thread.waiting_for} for thread in busy
        ]
        status["connections"] = clients
    return status


def _problems(backend: Backend) -> list[str]:
    found = []
    if backend.relay.has_old_account:
        found.append("Codex's login has changed: new turns are refused until the backend is quiet, and can be replaced")
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # the backend inherits it
    used = descriptors_of_tree(backend.process.pid) if backend.process else 0
    if limit != resource.RLIM_INFINITY and used > limit - max(_SPARE_DESCRIPTORS, limit // 10):
        found.append(
            f"the backend has {used} of its {limit} file descriptors open, so new threads will fail: raise the hard "
            "limit (`ulimit -Hn`, or a service's LimitNOFILE), and restart senpid"
        )
    return found
