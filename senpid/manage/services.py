"""Installing and removing an instance's service."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from senpid.errors import SenpidError
from senpid.instance.flags import Flags, merge_flags
from senpid.instance.lock import is_locked
from senpid.instance.paths import Instance
from senpid.instance.settings import Settings, load_settings
from senpid.manage import detached, instances, service_control
from senpid.manage.status import exit_code_of, status
from senpid.progress import Progress
from senpid.protocol.types import Json
from senpid.service.attachment import recorded_link
from senpid.service.choice import NATIVE, find_manager, manager_of, new_manager, portable_manager
from senpid.service.installed import Installation, read_installation
from senpid.service.manager import Job, Manager, signer_of, tag_of
from senpid.service.places import record_file
from senpid.service.variables import left_in_the_shell, recorded_variables


def _plan(instance: Instance, kind: str | None, flags: Flags) -> tuple[Manager, Installation, Settings]:
    """The service for the instance's present flags and these, with this shell's variables."""
    before = read_installation(instance)
    if before and kind in (None, before.manager):
        manager = manager_of(instance, before)
    else:
        manager = new_manager(instance, kind or NATIVE)
    flags = merge_flags(instances.running_flags(instance), flags)
    settings = load_settings(instance, flags)
    variables = recorded_variables(instance, settings, os.environ)
    installation = Installation(manager.kind, manager.label, str(manager.folder), sys.executable, variables, flags)
    return manager, installation, settings


def show(instance: Instance, kind: str | None, flags: Flags, *, portable: bool) -> dict[Path, str]:
    """The files that `install` would write, or those that suit any user."""
    if not portable:
        manager, installation, settings = _plan(instance, kind, flags)
        return manager.render(service_control.job_of(installation, settings))
    if flags:
        raise SenpidError("portable files take no settings", "each user puts those in their config file")
    return {Path(path.name): text for path, text in portable_manager(instance, kind or NATIVE).render(Job()).items()}


def install(instance: Instance, kind: str | None, flags: Flags, progress: Progress) -> Json:
    """Returns once the service answers. If it cannot start, the instance is left as it was."""
    with service_control.exclusively(instance):
        before, owner = read_installation(instance), find_manager(instance)
        manager, installation, settings = _plan(instance, kind, flags)
        if owner and owner.kind != manager.kind:
            hint = f"run {instance.command('service uninstall')} first"
            raise SenpidError(f"instance {instance.name} has a {owner.kind} service", hint)
        manager.require()
        job = service_control.checked_job(instance, installation)
        changed = bool(service_control.outdated_files(manager, job)) or installation != before
        if changed:
            _take_over(manager, installation, before, owner, progress)
        elif not manager.is_enabled():
            manager.enable()
        if recorded_link(instance):
            manager.keep_attached(installation.python)
    found = status(instance)
    if exit_code_of(found):
        found = service_control.start(manager, {}, progress)
    warnings = [
        missing_variables(instance, settings, manager.environment() | installation.environment),
        manager.caveat(),
    ]
    return found | {
        "status": "started" if changed or found["status"] == "started" else "already-running",
        "service": _describe(manager) | {"changed": changed},
        "warnings": [{"message": each.message, "hint": each.hint} for each in warnings if each],
    }


def _take_over(
    manager: Manager, installation: Installation, before: Installation | None, owner: Manager | None, progress: Progress
) -> None:
    instance = manager.instance
    old_flags = instances.running_flags(instance)
    was_up = is_locked(instance) or bool(owner and owner.state().listening)
    if was_up:
        progress("stopping the running instance, once its turns have ended")
    instances.stop(instance, progress, timeout=None, now=False)
    try:
        service_control.launch(manager, installation)
    except (SenpidError, OSError):
        with suppress(SenpidError):
            if before is None:
                _delete(manager)
            if was_up and before:
                service_control.launch(manager, before)
            elif was_up:
                detached.start(instance, old_flags, progress)
        raise


def missing_variables(instance: Instance, settings: Settings, environment: dict[str, str]) -> SenpidError | None:
    """A warning about what only this shell has, for a service with that environment."""
    missing = left_in_the_shell(instance, settings, os.environ, environment)
    if not missing:
        return None
    env_file = settings.env_file or instance.config_root / "env"
    setting = f', set env_file = "env" under [instances.{instance.name}] in {instance.config_file}'
    return SenpidError(
        f"the service does not get {', '.join(missing)} from this shell, since no secret goes into its files",
        f"put {missing[0]}=... in {env_file} (mode 600){'' if settings.env_file else setting}, "
        f"and run {instance.command('reload')}",
    )


def uninstall(
    instance: Instance, progress: Progress, *, kind: str | None = None, timeout: float | None, now: bool
) -> Json:
    """Stops the service, and deletes only what `install` wrote."""
    manager = find_manager(instance)
    if manager is None or kind not in (None, manager.kind):
        return {"status": "not-installed", "name": instance.name, "service": None}
    if read_installation(instance) is None and signer_of(manager.paths[0]) != tag_of(instance):
        hint = f"run {instance.command('stop')}, and disable it with {manager.kind}'s own tools"
        raise SenpidError(f"the service {manager.label} was not installed by senpid", hint)
    with service_control.exclusively(instance):
        service_control.stop(manager, progress, timeout=timeout, now=now)
        _delete(manager)
    return {"status": "uninstalled", "name": instance.name, "service": _describe(manager)}


def _delete(manager: Manager) -> None:
    manager.stop()
    manager.remove()
    record_file(manager.instance).unlink(missing_ok=True)
    with suppress(OSError):
        manager.instance.socket_folder.rmdir()


def _describe(manager: Manager) -> Json:
    return {"manager": manager.kind, "label": manager.label, "files": [str(path) for path in manager.paths]}


def become_service(instance: Instance) -> None:
    """What portable files run. Keeps the pid, and sheds the CLI's memory."""
    os.execv(sys.executable, portable_manager(instance, NATIVE).launcher(sys.executable))
