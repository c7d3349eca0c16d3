"""This machine's sandbox, and whether it works."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

from senpid.agent import process
from senpid.agent.launch import Launch
from senpid.agent.sandbox import bubblewrap, seatbelt, seccomp
from senpid.agent.sandbox.access import Access, Secrets
from senpid.agent.settings import ReadOnly, ThreadSettings
from senpid.errors import describe

_PROBE_SECONDS = 20
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


class Sandbox:
    def __init__(self) -> None:
        self._program: str | None = None  # set once it has been seen to work

    async def problem(self) -> str | None:
        """Why no command can be confined, or None. Only success is remembered, so a fix needs no restart."""
        if self._program:
            return None
        if sys.platform == "darwin":
            program = shutil.which(seatbelt.PROGRAM)
        elif os.uname().machine in seccomp.ABIS and sys.platform == "linux":
            # The system's copy comes first, since PATH may hold a folder that commands can write.
            program = shutil.which("bwrap", path=os.defpath) or shutil.which("bwrap")
        else:
            return f"there is no sandbox for {sys.platform} on {os.uname().machine}"
        if not program:
            return "bwrap is not on PATH; install bubblewrap" if sys.platform == "linux" else "sandbox-exec is missing"
        program = os.path.realpath(program)
        access = Access(ThreadSettings(cwd="/", sandbox=ReadOnly()), Secrets(Path("/"), ()))
        output = process.Output()
        try:
            trial = _confine(program, Launch(["/bin/sh", "-c", ":"], "/", {}), access)
            code = await process.run(trial, output, _PROBE_SECONDS)
        except OSError as error:
            return describe(error)
        if code != 0:
            return f"{program} does not work here: {output.text().strip() or f'exit code {code}'}{_apparmor_hint()}"
        self._program = program
        return None

    def confine(self, launch: Launch, access: Access) -> Launch:
        """Only after `problem` has returned None."""
        assert self._program
        return _confine(self._program, launch, access)


def _apparmor_hint() -> str:
    with contextlib.suppress(OSError):
        if APPARMOR_SWITCH.read_text().strip() == "1":
            return (
                ". AppArmor restricts user namespaces, as on Ubuntu 24.04: "
                "load the profile bwrap-userns-restrict from the package apparmor-profiles"
            )
    return ""


def _confine(program: str, launch: Launch, access: Access) -> Launch:
    confine = seatbelt.confine if sys.platform == "darwin" else bubblewrap.confine
    return confine(program, launch, access)
