"""The commands that change or describe an instance, whoever owns its supervisor."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from senpid.errors import SenpidError
from senpid.instance.flags import Flags, merge_flags
from senpid.instance.paths import Instance
from senpid.manage import detached
from senpid.manage.control import Unreachable, send
from senpid.manage.status import TIMEOUT_SECONDS, await_answer, reach, service_of, status, with_cli_version
from senpid.progress import Progress
from senpid.protocol.types import Json


def start(instance: Instance, flags: Flags, progress: Progress) -> Json:
    if manager := service_of(instance):
        from senpid.manage import service_control

        return service_control.start(manager, flags, progress)
    found = detached.start(instance, flags, progress)
    if found["status"] == "already-running" and (names := _ignored_variables(instance, found["pid"])):
        return found | {"ignored_variables": names}
    return found


def _ignored_variables(instance: Instance, pid: int) -> list[str]:
    """Those of this shell that the backend would have got, if the instance had not been running."""
    import psutil

    from senpid.instance.environment import differing_credentials
    from senpid.instance.settings import load_settings
    from senpid.processes.tree import environment_of

    with suppress(psutil.Error, SenpidError):
        settings, daemons = load_settings(instance, running_flags(instance)), environment_of(psutil.Process(pid))
        return [name for name in differing_credentials(instance, settings, os.environ, daemons) if name in os.environ]
    return []


def start_in_foreground(instance: Instance, flags: Flags) -> NoReturn:
    if manager := service_of(instance):
        hint = f"run {instance.command('start')}, or {instance.command('service uninstall')} first"
        raise SenpidError(f"instance {instance.name} belongs to the {manager.kind} service {manager.label}", hint)
    detached.become_supervisor(instance, flags)


def stop(instance: Instance, progress: Progress, *, timeout: float | None, now: bool) -> Json:
    if manager := service_of(instance):
        from senpid.manage import service_control

        return service_control.stop(manager, progress, timeout=timeout, now=now)
    return detached.stop(instance, progress, timeout=timeout, now=now)


def restart(instance: Instance, flags: Flags, progress: Progress, *, timeout: float | None, now: bool) -> Json:
    from senpid.instance.settings import load_settings
    from senpid.instance.token import load_token

    # A mistake must not cost the running daemon.
    flags = merge_flags(running_flags(instance), flags)
    load_token(instance, load_settings(instance, flags).ws_auth)
    if manager := service_of(instance):
        from senpid.manage import service_control

        if installation := service_control.with_flags(manager, flags):
            service_control.outdated_files(manager, service_control.checked_job(instance, installation))
    stop(instance, progress, timeout=timeout, now=now)
    return start(instance, flags, progress)


def send_command(instance: Instance, command: str, progress: Progress, **members: object) -> Json:
    """Send a running supervisor a command that may take long, once it is known to answer."""
    try:
        await_answer(instance, progress)
    except Unreachable:
        found = status(instance)
        if found["status"] != "running":
            raise
        if command == "sleep" and found.get("waiting_on_socket"):
            return found
        start(instance, {}, progress)
    return reach(instance, command, progress, max_silence=None, **members)


def reload(instance: Instance, progress: Progress, *, timeout: float | None, now: bool) -> Json:
    found = send_command(instance, "reload", progress, timeout=timeout, now=now, python=_python_for(instance))
    return with_cli_version(found)


def reexec(instance: Instance, progress: Progress) -> Json:
    """Returns when the installed code serves."""
    try:
        before = await_answer(instance, progress)
    except Unreachable:
        if (found := status(instance)).get("waiting_on_socket"):
            return found  # its next start is with the installed code
        raise
    if "reexecs" not in before:
        hint = f"run {instance.command('restart')} this once"
        raise SenpidError(f"the supervisor is senpid {before['version']}, which cannot replace itself", hint)
    try:
        return reach(instance, "reexec", progress, python=_python_for(instance), reexecs=before["reexecs"])
    except Unreachable:
        hint = f"see {instance.command('logs')}, then run {instance.command('start')}"
        raise SenpidError(f"instance {instance.name} stopped during the reexec", hint) from None


def _python_for(instance: Instance) -> str:
    """The interpreter that a `restart` from here would use."""
    from senpid.service.places import may_have_service

    if may_have_service(instance):
        from senpid.service.installed import read_installation

        installation = read_installation(instance)
        return installation.python if installation else ""
    return sys.executable


def running_flags(instance: Instance) -> Flags:
    """Those of the supervisor or, when there is none, of the service that would start it."""
    from senpid.instance.lock import is_locked
    from senpid.instance.record import recorded_flags
    from senpid.service.installed import installed_flags

    return recorded_flags(instance) if is_locked(instance) else installed_flags(instance)


def url(instance: Instance, *, tcp: bool = False) -> str:
    """The Unix socket's URL, which needs no token, or the first TCP one."""
    found = status(instance)
    if found["status"] == "error":
        raise SenpidError(found["message"], found["hint"])
    if found["status"] != "running":
        raise Unreachable(instance)
    if not tcp:
        return f"unix://{instance.socket}"
    for listener in found["listeners"]:
        if listener.startswith("ws://"):
            return str(listener)
    hint = f"run {instance.command('restart --listen ws://127.0.0.1:18800')}"
    raise SenpidError(f"instance {instance.name} has no TCP listener", hint)


def url_of_started(instance: Instance, progress: Progress) -> str:
    """The Unix socket's URL, after starting the instance if it is not running."""
    try:
        return url(instance)
    except Unreachable:
        progress(f"starting instance {instance.name}")
        if service_of(instance):
            start(instance, {}, progress)
        else:
            detached.start(instance, {}, progress, on_demand=True)
    return f"unix://{instance.socket}"


def attach(instance: Instance, progress: Progress) -> Path:
    """Make plain `codex` use the instance, and return the path by which it does."""
    from senpid.service import attachment

    if not (attachment.recorded_link(instance) == attachment.codex_socket() and is_attached(instance)):
        attachment.check_free(attachment.codex_socket(), instance)
    url_of_started(instance, progress)
    link = attachment.attach(instance)
    if not attachment.leads_to(link, instance):
        send_command(instance, "attach", progress)
    _tell_the_service(instance, attached=True)
    return link


def detach(instance: Instance) -> Path | None:
    from senpid.service import attachment

    link = attachment.detach(instance)
    if link:
        _tell_the_service(instance, attached=False)
        with suppress(SenpidError):
            send(instance, "attach", max_silence=TIMEOUT_SECONDS)
    return link


def is_attached(instance: Instance) -> bool:
    """Whether Codex's path leads to the instance now, by a link or by a listener."""
    from senpid.service import attachment

    link = attachment.recorded_link(instance)
    return link is not None and (
        attachment.leads_to(link, instance) or f"unix://{link}" in status(instance)["listeners"]
    )


def _tell_the_service(instance: Instance, *, attached: bool) -> None:
    if manager := service_of(instance):
        from senpid.service.installed import read_installation

        if installation := read_installation(instance):
            manager.keep_attached(installation.python if attached else None)


def token_file(instance: Instance) -> Path:
    """The file in use, which is made if it is the instance's own and missing."""
    from senpid.instance.settings import load_settings
    from senpid.instance.token import load_token, token_path

    ws_auth = load_settings(instance, running_flags(instance)).ws_auth
    path = token_path(instance, ws_auth)
    if path is None:
        raise SenpidError(f"instance {instance.name} has no token, because ws-auth is off")
    if ws_auth is None and not path.exists():
        load_token(instance, ws_auth)
    return path


def rotate_token(instance: Instance) -> Path:
    """Returns once the old token, and the connections made with it, no longer work."""
    from senpid.instance.token import write_new_token

    path = token_file(instance)
    write_new_token(path.resolve())
    with suppress(Unreachable):
        reach(instance, "reread-token", max_silence=None)
    return path


def describe_config(instance: Instance) -> Json:
    """Each setting with its source, and every path in use."""
    import msgspec

    from senpid.instance.agent_config import ModelConfig, Permissions
    from senpid.instance.settings import CONFIG, DEFAULT, load_settings
    from senpid.instance.token import token_path

    settings = load_settings(instance, running_flags(instance))
    shown = {key: {"value": value, "source": settings.sources[key]} for key, value in settings.shown().items()}
    config = settings.config
    tables: dict[str, msgspec.Struct] = {"model": config.model}
    tables |= {f"models.{name}": model for name, model in config.models.items()}
    for table, values in (tables | {"permissions": config.permissions}).items():
        defaults = Permissions() if table == "permissions" else ModelConfig()
        for key, value in msgspec.structs.asdict(values).items():
            is_set = value != getattr(defaults, key)
            if key in ("http_headers", "extra_body"):  # either may hold a key
                value = dict.fromkeys(value, "(hidden)")
            if is_set or not table.startswith("models."):
                shown[f"{table}.{key}"] = {"value": msgspec.to_builtins(value), "source": CONFIG if is_set else DEFAULT}
    servers = list(config.mcp_servers)
    shown["mcp_servers"] = {"value": servers, "source": CONFIG if servers else DEFAULT}
    paths = {
        "config": instance.config_file,
        "socket": instance.socket,
        "control_socket": instance.control_socket,
        "backend_socket": instance.backend_socket,
        "token": token_path(instance, settings.ws_auth),
        "log": instance.log_file,
        "lock": instance.lock_file,
        "record": instance.record_file,
        "last_backend": instance.last_backend_file,
        "rights": instance.rights_folder,
        "work": instance.work_folder,
        "threads": instance.agent_store_file(settings.kind.name) if settings.kind.speaks_acp else instance.store_file,
    }
    return {
        "name": instance.name,
        "settings": shown,
        "paths": {name: path and str(path) for name, path in paths.items()},
    }
