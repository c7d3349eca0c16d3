"""Talking to a supervisor's control socket, with nothing but the standard library's lightest parts."""

import json
import os
import socket
from collections.abc import Iterable
from typing import Any

from senpid.errors import EXIT_FAILURE, SenpidError
from senpid.instance.paths import Instance
from senpid.progress import Progress, no_progress
from senpid.protocol.types import Json

EXIT_NOT_RUNNING = 3


class Unreachable(SenpidError):
    """No supervisor took the command, or it went away before it answered."""

    exit_code = EXIT_NOT_RUNNING

    def __init__(self, instance: Instance) -> None:
        super().__init__(f"instance {instance.name} is not running", f"run {instance.command('start')}")


class Silent(SenpidError):
    """A supervisor is there, but does not answer."""

    def __init__(self, instance: Instance) -> None:
        hint = f"{instance.command('stop --now')} ends it"
        super().__init__(f"the supervisor of instance {instance.name} is alive but does not answer", hint)


class Refused(SenpidError):
    """An error that the supervisor sent."""

    def __init__(self, line: Json) -> None:
        super().__init__(str(line["error"]), line.get("hint"))
        self.exit_code = line.get("exit_code") or EXIT_FAILURE
        self.kind = line.get("kind")


def send(
    instance: Instance,
    command: str,
    progress: Progress = no_progress,
    *,
    max_silence: float | None = None,
    **members: Any,
) -> Json:
    """Send one command and return its result. `max_silence` is the longest silence to put up with."""
    try:
        # In /tmp, a folder of that name could be another user's.
        if instance.socket_folder.lstat().st_uid != os.getuid():
            raise Unreachable(instance)
        with socket.socket(socket.AF_UNIX) as sock:
            sock.settimeout(max_silence)
            sock.connect(os.fspath(instance.control_socket))
            sock.sendall(json.dumps({"command": command, **members}).encode() + b"\n")
            with sock.makefile("rb") as lines:
                result = read_outcome(lines, progress)
    except (TimeoutError, BlockingIOError):
        raise Silent(instance) from None
    except (FileNotFoundError, NotADirectoryError, ConnectionError):
        result = None
    if result is None:
        raise Unreachable(instance)
    return result


def read_outcome(lines: Iterable[bytes], progress: Progress) -> Json | None:
    """The result that ends a run of progress lines; None if they end without one."""
    for raw in lines:
        try:
            line = json.loads(raw)
        except ValueError:
            line = None
        if not isinstance(line, dict):
            progress(raw.decode(errors="replace").rstrip())
        elif "error" in line:
            raise Refused(line)
        elif "result" in line:
            return dict(line["result"])
        elif "progress" in line:
            progress(str(line["progress"]))
    return None
