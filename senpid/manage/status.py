"""Finding out what is true of an instance, without waking or changing anything."""

import time
from typing import TYPE_CHECKING

from senpid import __version__
from senpid.errors import SenpidError
from senpid.instance.flags import Flags
from senpid.instance.paths import Instance
from senpid.instance.status import backend_status, instance_status
from senpid.manage.control import EXIT_NOT_RUNNING, Silent, Unreachable, send
from senpid.progress import Progress, no_progress
from senpid.protocol.types import Json

if TYPE_CHECKING:
    from senpid.service.manager import Manager

EXIT_UNKNOWN = 4
TIMEOUT_SECONDS = 5.0
SLOW_SECONDS = 20.0
_RETRY_SECONDS = 0.01
_REPAIR_SECONDS = 8.0  # a supervisor puts a deleted socket back sooner than this


def service_of(instance: Instance) -> "Manager | None":
    """The service that owns the instance, if any."""
    from senpid.service.places import may_have_service

    if not may_have_service(instance):
        return None
    from senpid.service.choice import find_manager

    return find_manager(instance)


def reach(
    instance: Instance,
    command: str,
    progress: Progress = no_progress,
    *,
    max_silence: float | None = None,
    **members: object,
) -> Json:
    """Like `send`, but tries again while a supervisor holds the lock: it is in a reexec, or mending its socket."""
    failures = 0
    while True:
        try:
            return send(instance, command, progress, max_silence=max_silence, **members)
        except Unreachable:
            from senpid.instance.lock import is_locked

            if not is_locked(instance):
                raise
        if (failures := failures + 1) * _RETRY_SECONDS > _REPAIR_SECONDS:
            raise Silent(instance)
        time.sleep(_RETRY_SECONDS)


def await_answer(instance: Instance, progress: Progress, *, extra_seconds: float = SLOW_SECONDS) -> Json:
    """The status, for a command that must not take a slow supervisor for a hung one. Raises Silent."""
    try:
        return reach(instance, "status", max_silence=TIMEOUT_SECONDS)
    except Silent:
        progress("waiting for the supervisor, which does not answer")
        return send(instance, "status", max_silence=extra_seconds)


def join_running(instance: Instance, flags: Flags, progress: Progress) -> Json:
    """What `start` finds if a supervisor is there. Raises Unreachable if none is, or once it has stopped."""
    while True:
        await_answer(instance, progress)
        found = reach(instance, "start", progress, flags=flags)
        if found["status"] != "stopping":
            return found | {"status": "already-running"}
        progress("waiting for the running instance to stop")
        time.sleep(0.1)


def status(instance: Instance, *, verbose: bool = False) -> Json:
    try:
        try:
            found = reach(instance, "status", max_silence=TIMEOUT_SECONDS, verbose=verbose)
        except Unreachable:
            return _status_without_supervisor(instance)
    except SenpidError as error:
        from senpid.instance.record import recorded_pid

        return instance_status(instance, "error", pid=recorded_pid(instance)) | {
            "message": error.message,
            "hint": error.hint,
        }
    return with_cli_version(found)


def with_cli_version(found: Json) -> Json:
    """A status object, which says so if the supervisor is of another release than this command."""
    return found if found.get("version") == __version__ else found | {"cli_version": __version__}


def _status_without_supervisor(instance: Instance) -> Json:
    from senpid.instance.address import UnixAddress, is_served
    from senpid.instance.settings import load_settings

    if (manager := service_of(instance)) and (found := _status_from_service(manager)):
        return found
    try:
        addresses = load_settings(instance, {}).addresses
    except SenpidError:
        addresses = (UnixAddress(instance.socket),)
    if taken := [address.url for address in addresses if is_served(address)]:
        return instance_status(instance, "running-unmanaged", listeners=taken)
    return instance_status(instance, "not-running")


def _status_from_service(manager: "Manager") -> Json | None:
    """None if the manager neither listens nor has anything to say. Connects to nothing, which would start it."""
    from senpid.instance.settings import load_settings
    from senpid.instance.token import token_path
    from senpid.service.installed import installed_flags

    instance, service = manager.instance, manager.state()
    if not (service.listening or service.starting):
        return instance_status(instance, "not-running") | {"message": service.failure} if service.failure else None
    failure, listeners, token_file, kind = service.failure, [f"unix://{instance.socket}"], None, None
    try:
        settings = load_settings(instance, installed_flags(instance))
    except SenpidError as error:
        failure = error.message  # as the next connection would find
    else:
        listeners = [address.url for address in settings.addresses]
        token_file, kind = token_path(instance, settings.ws_auth), settings.kind.name
    state = "starting" if service.starting else "failed" if failure else "sleeping"
    return instance_status(
        instance,
        "running",
        listeners=listeners,
        token_file=token_file,
        socket_activated=service.listening,
        waiting_on_socket=not service.starting,
        backend=backend_status(kind=kind, state=state, error=failure),
    )


def way_to_upgrade(found: Json) -> str:
    return "reexec" if "reexecs" in found else "restart"


def exit_code_of(found: Json) -> int:
    if found["status"] == "running":
        return int(found["backend"]["state"] in ("failed", "unresponsive"))
    return EXIT_UNKNOWN if found["status"] == "error" else EXIT_NOT_RUNNING


def overall_exit_code(statuses: list[Json]) -> int:
    return max({exit_code_of(found) for found in statuses} - {EXIT_NOT_RUNNING}, default=EXIT_NOT_RUNNING)
