"""Removing an instance."""

import shutil
from contextlib import suppress

from senpid import worktrees
from senpid.errors import SenpidError
from senpid.instance import lock
from senpid.instance.paths import Instance
from senpid.manage import instances, services
from senpid.progress import Progress
from senpid.protocol.types import Json
from senpid.service import attachment


def exists(instance: Instance) -> bool:
    return instance.folder.exists() or instance.data_folder.exists()


def remove(instance: Instance, progress: Progress, *, purge: bool, timeout: float | None, now: bool) -> Json:
    """The config is never touched, nor a job's worktree, nor threads that another backend keeps in its own home."""
    existed = exists(instance)
    service = services.uninstall(instance, progress, timeout=timeout, now=now)["service"]
    instances.stop(instance, progress, timeout=timeout, now=now)
    link = attachment.detach(instance)
    kept = worktrees.remaining(instance)
    for path in kept:
        progress(f"a job's worktree is kept; to remove it: {worktrees.removal_command(path)}")
    return {
        "status": "removed" if existed or service or link else "not-found",
        "name": instance.name,
        "service": service,
        "detached": link and str(link),
        "deleted": _purge(instance) if purge and existed else [],
        "worktrees": [str(path) for path in kept],
    }


def _purge(instance: Instance) -> list[str]:
    folders = [folder for folder in dict.fromkeys((instance.data_folder, instance.folder)) if folder.exists()]
    if foreign := set(instance.folder.glob("????????.json")) - {instance.record_file}:
        hint = f"run {instance.command('stop')} there or, if that host has gone, delete {foreign.pop()}"
        raise SenpidError(f"instance {instance.name} may be running on another host that shares this folder", hint)
    held = lock.acquire(instance)
    if held is None:
        raise SenpidError(f"instance {instance.name} was started again meanwhile", "nothing was deleted")
    try:
        for folder in (instance.backend_socket.parent, instance.socket_folder, *folders):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
    finally:
        held.close()
    return [str(folder) for folder in folders]
