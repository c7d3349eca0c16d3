"""`python -m senpid.manage.service_main NAME`: the supervisor, as a service manager runs it.

Installed units and plists name this module, so it must keep its name and its argument.
"""

import logging
import os
import socket
import sys
from contextlib import suppress

from senpid.errors import EXIT_CONFIG, EXIT_FAILURE, SenpidError
from senpid.instance.files import make_private_folder, open_private
from senpid.instance.paths import Instance
from senpid.service.attachment import recorded_link
from senpid.service.installed import installed_flags, read_installation
from senpid.service.notify import inherited_sockets, notify
from senpid.service.places import outcome_file
from senpid.supervisor.boot import run

_REFUSAL = b"HTTP/1.1 503 senpid cannot start; see `senpid status`\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_MAX_REFUSALS = 4096  # a full backlog


def _supervise(instance: Instance, *, foreground: bool) -> int:
    try:
        flags = installed_flags(instance)
    except SenpidError as error:
        notify(f"STATUS={error}")
        print(error, file=sys.stderr, flush=True)
        return error.exit_code
    return run(instance.name, flags, foreground=foreground)


def _under_systemd(instance: Instance) -> int:
    # Copies, because the supervisor closes its own.
    listeners = [socket.socket(fileno=os.dup(inherited.detach())) for inherited in inherited_sockets()]
    _keep_attached(instance)
    code = _supervise(instance, foreground=True)
    for listener in listeners if code in (EXIT_FAILURE, EXIT_CONFIG) else ():
        _refuse_waiting_clients(listener)
    return code


def _keep_attached(instance: Instance) -> None:
    """Codex's link ends with the socket that it leads to, so the socket unit must know to make it again."""
    with suppress(SenpidError, OSError):
        if recorded_link(instance) and (installation := read_installation(instance)):
            from senpid.service.choice import manager_of

            manager_of(instance, installation).keep_attached(installation.python)


def _refuse_waiting_clients(listener: socket.socket) -> None:
    """They would hang, and systemd would start us again and again for them."""
    listener.setblocking(False)
    with suppress(BlockingIOError):
        for _ in range(_MAX_REFUSALS):
            client, _ = listener.accept()
            with client, suppress(OSError):
                client.settimeout(0)
                with suppress(BlockingIOError):
                    client.recv(65536)  # closing with unread input would reset the connection
                client.send(_REFUSAL)


def _under_launchd(instance: Instance) -> int:
    """launchd keeps no log and hears nothing, and it retries every exit but 0 for ever."""
    make_private_folder(instance.folder)
    with open(outcome_file(instance), "wb", opener=open_private) as outcome:
        os.dup2(outcome.fileno(), 1)
        os.dup2(outcome.fileno(), 2)
    code = _supervise(instance, foreground=False)
    return 0 if code in (EXIT_FAILURE, EXIT_CONFIG) else code


if __name__ == "__main__":
    exit_code = (_under_systemd if "NOTIFY_SOCKET" in os.environ else _under_launchd)(Instance.locate(sys.argv[1]))
    logging.shutdown()
    os._exit(exit_code)
