"""From exec to event loop. The backend is spawned before the heavy imports, so that both load at once."""

import json
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from senpid import __version__
from senpid.errors import EXIT_SOFTWARE, SenpidError, describe
from senpid.instance.flags import Flags
from senpid.instance.paths import Instance
from senpid.instance.settings import load_settings
from senpid.instance.text import printable
from senpid.instance.token import load_token
from senpid.processes import tree
from senpid.service.notify import notify
from senpid.supervisor import logs
from senpid.supervisor.process import adopt_orphans, spawn
from senpid.supervisor.resources import AlreadyRunning, Resources
from senpid.transport.sockets import AddressTaken, raise_descriptor_limit

log = logging.getLogger(__name__)


class Starter:
    """Whoever ran `senpid start`. In the background it reads one JSON line from our stdout."""

    def __init__(self, foreground: bool) -> None:
        self.foreground = foreground

    def tell(self, outcome: dict[str, Any]) -> None:
        if not self.foreground:
            with suppress(OSError):
                os.write(1, json.dumps(outcome).encode() + b"\n")

    def ready(self, status: dict[str, Any]) -> None:
        self.tell({"result": status})
        if not self.foreground:
            null = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null, 1)
            os.dup2(null, 2)
            os.close(null)


def run(name: str, flags: Flags, *, foreground: bool) -> int:
    starter = Starter(foreground)
    return _exit_code_of(lambda: _boot(Instance.locate(name), flags, starter), starter)


def resume(name: str, descriptor: int) -> int:
    """After a reexec. The trial has shown that the snapshot can be read."""
    return _exit_code_of(lambda: _resume(Instance.locate(name), descriptor), Starter(foreground=True))


def _exit_code_of(supervise: Callable[[], None], starter: Starter) -> int:
    try:
        try:
            supervise()
        except OSError as error:
            raise SenpidError(f"cannot start: {describe(error)}") from None
    except SenpidError as error:
        kind = {AlreadyRunning: "locked", AddressTaken: "address-taken"}.get(type(error))
        starter.tell({"error": error.message, "hint": error.hint, "exit_code": error.exit_code, "kind": kind})
        notify(f"STATUS={error}")
        if log.hasHandlers():
            log.error("%s", error)
        elif starter.foreground:
            print(f"error: {printable(str(error))}", file=sys.stderr, flush=True)
        return error.exit_code
    except Exception as error:
        log.exception("the supervisor failed")
        starter.tell({"error": f"the supervisor failed: {error!r}", "hint": "see `senpid logs`"})
        return EXIT_SOFTWARE
    log.info("stopped")
    return 0


def _catch_signals() -> list[int]:
    """Until the event loop can act on them, they only wait in this list."""
    caught: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: caught.append(number))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return caught


def _boot(instance: Instance, flags: Flags, starter: Starter) -> None:
    caught = _catch_signals()
    if os.environ.get("SENPID_HOME"):
        os.environ["SENPID_HOME"] = str(instance.state_root)
    os.chdir("/")
    settings = load_settings(instance, flags)
    with Resources(instance, flags) as resources:
        logs.log_to(instance.log_file, stderr=starter.foreground)
        log.info("senpid %s starting as pid %d", __version__, os.getpid())
        if resources.found_stale_record and (count := tree.sweep(tree.mark_prefix(instance))):
            log.warning("ended %d processes that an earlier supervisor left", count)
        token = load_token(instance, settings.ws_auth)
        raise_descriptor_limit()
        resources.listen(settings.addresses)
        adopt_orphans()
        process = spawn(instance, settings, token)

        from senpid.supervisor.daemon import Start, serve

        serve(resources, settings, Start(token, process, starter.foreground, starter.ready), caught)


def _resume(instance: Instance, descriptor: int) -> None:
    caught = _catch_signals()
    from senpid.supervisor import snapshot
    from senpid.supervisor.daemon import serve

    saved = snapshot.read(descriptor)
    settings = saved.settings(instance)
    for inherited in saved.descriptors:
        os.set_inheritable(inherited, False)
    logs.log_to(instance.log_file, stderr=saved.foreground)
    log.info("senpid %s has taken over", __version__)
    with Resources(instance, saved.flags, saved.resources) as resources:
        serve(resources, settings, saved, caught)
