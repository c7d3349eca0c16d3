"""Starting and stopping an instance that a service manager owns."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from msgspec.structs import replace

from senpid.errors import SenpidError
from senpid.instance.environment import backend_environment
from senpid.instance.files import make_private_folder, write_private
from senpid.instance.flags import Flags, merge_flags
from senpid.instance.paths import Instance, host_key
from senpid.instance.settings import Settings, load_settings
from senpid.instance.status import instance_status
from senpid.instance.token import load_token
from senpid.manage import detached
from senpid.manage.control import Unreachable
from senpid.manage.status import join_running, reach, status
from senpid.progress import Progress
from senpid.protocol.types import Json
from senpid.service.attachment import follow_socket
from senpid.service.installed import Installation, read_installation, write_installation
from senpid.service.manager import Job, Manager, signer_of, tag_of


def exclusively(instance: Instance) -> AbstractContextManager[object]:
    """Two commands that each load and unload a service would undo one another."""
    import filelock

    make_private_folder(instance.folder)
    return filelock.FileLock(instance.folder / f"{host_key()}.service.lock", mode=0o600, fallback_to_soft=False)


def job_of(installation: Installation, settings: Settings) -> Job:
    return Job(installation.python, installation.environment, settings.addresses, settings.start_timeout)


def outdated_files(manager: Manager, job: Job) -> dict[Path, str]:
    """What must be written. Raises SenpidError if someone else's file is in the way."""
    files = manager.render(job)
    for path in files:
        if os.path.lexists(path) and signer_of(path) != tag_of(manager.instance):
            raise SenpidError(f"{path} was not written by `senpid service install`", "remove it, and install again")
    return {path: text for path, text in files.items() if not path.exists() or path.read_bytes() != text.encode()}


def find_program_with(instance: Instance, settings: Settings, environ: Mapping[str, str]) -> str:
    """The backend's program, as a supervisor with that environment would find it."""
    from senpid.supervisor.process import find_program

    path = {"PATH": environ.get("PATH", os.defpath)}
    return find_program(
        instance, settings._replace(env=path | settings.env), backend_environment(instance, settings, environ)
    )


def check_interpreter(instance: Instance, installation: Installation) -> None:
    if not os.access(installation.python, os.X_OK):
        hint = f"run {instance.command('service install')}"
        raise SenpidError(f"the service runs {installation.python}, which has gone", hint)


def checked_job(instance: Instance, installation: Installation) -> Job:
    """Raises SenpidError for any mistake that can be found without starting it."""
    check_interpreter(instance, installation)
    settings = load_settings(instance, installation.flags)
    load_token(instance, settings.ws_auth)
    find_program_with(instance, settings, installation.environment)
    return job_of(installation, settings)


def put_in_place(manager: Manager, installation: Installation, job: Job) -> None:
    """Bring the record and the files up to date. No supervisor may be running."""
    outdated = outdated_files(manager, job)
    if installation != read_installation(manager.instance):
        write_installation(manager.instance, installation)
    if outdated:
        manager.stop()
        manager.folder.mkdir(0o755, parents=True, exist_ok=True)
        for path, text in outdated.items():
            write_private(path, text.encode())
            path.chmod(0o644)
        manager.enable()


def with_flags(manager: Manager, flags: Flags) -> Installation | None:
    """The installation with these flags added; None for a service that the user set up."""
    if installation := read_installation(manager.instance):
        return replace(installation, flags=merge_flags(installation.flags, flags))
    if flags:
        hint = f"put the settings in {manager.instance.config_file}"
        raise SenpidError(f"the {manager.kind} service {manager.label} takes no flags", hint)
    return None


def launch(manager: Manager, installation: Installation | None) -> None:
    """Have the manager start a supervisor. If these flags do not work, the service keeps its old ones."""
    manager.require()
    if installation is None:
        manager.start(Job())
        return
    before, job = read_installation(manager.instance), checked_job(manager.instance, installation)
    put_in_place(manager, installation, job)
    try:
        manager.start(job)
    except SenpidError:
        if before and before != installation:
            with suppress(SenpidError):
                put_in_place(manager, before, checked_job(manager.instance, before))
        raise


def start(manager: Manager, flags: Flags, progress: Progress) -> Json:
    """Flags change the service only if it is stopped, as they change nothing of a running daemon."""
    instance = manager.instance
    with exclusively(instance):
        with suppress(Unreachable):
            return join_running(instance, flags, progress)
        state = manager.state()
        was_waiting = state.listening and not state.failure
        launch(manager, with_flags(manager, {} if was_waiting else flags))
        try:
            found = reach(instance, "start", progress, flags=flags)
        except Unreachable:  # it is idle again already
            found = status(instance)
        return found | {"status": "already-running" if was_waiting else "started"}


def stop(manager: Manager, progress: Progress, *, timeout: float | None, now: bool) -> Json:
    """Turns are awaited over the control socket, where that has no time limit and can be called off."""
    stopped = detached.stop(manager.instance, progress, timeout=timeout, now=now)
    state = manager.state()
    manager.stop()
    follow_socket(manager.instance)
    return instance_status(manager.instance, "stopped") if state.listening or state.starting else stopped
