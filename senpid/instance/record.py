"""The record that a running supervisor keeps. It is a hint: only the lock says that one is alive."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from senpid import __version__
from senpid.instance.files import write_private
from senpid.instance.flags import Flags
from senpid.instance.paths import Instance


def identity(pid: int) -> str | None:
    """What tells this process from any other that had or will have its pid. None if it has gone."""
    if sys.platform == "darwin":
        import psutil

        with suppress(psutil.Error, OSError, SystemError):  # psutil can raise each for a hidden command line
            # Start times move with the clock here, but a supervisor's command line does not.
            return " ".join(psutil.Process(pid).cmdline()[1:])
        return None
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None
    return None if fields[0] == b"Z" else f"{boot}:{int(fields[19])}"


def write_record(instance: Instance, flags: Flags, listeners: list[str]) -> None:
    record = {
        "pid": os.getpid(),
        "identity": identity(os.getpid()),
        "version": __version__,
        "flags": flags,
        "listeners": listeners,
        "control": str(instance.control_socket),
    }
    write_private(instance.record_file, json.dumps(record).encode(), durable=False)


def read_record(instance: Instance) -> dict[str, Any]:
    """Empty if there is none, or it is garbage."""
    with suppress(OSError, ValueError, RecursionError):
        record = json.loads(instance.record_file.read_bytes())
        if isinstance(record, dict):
            return record
    return {}


def recorded_flags(instance: Instance) -> Flags:
    flags = read_record(instance).get("flags")
    return flags if isinstance(flags, dict) else {}


def recorded_pid(instance: Instance) -> int | None:
    """The supervisor's pid, if the process that has it now is certainly the one that wrote the record."""
    record = read_record(instance)
    pid = record.get("pid")
    return pid if isinstance(pid, int) and pid > 0 and (identity(pid) or False) == record.get("identity") else None
