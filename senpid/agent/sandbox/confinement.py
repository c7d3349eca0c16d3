"""This machine's sandbox, and whether it works."""

import contextlib
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from senpid.agent import process
from senpid.agent.launch import Launch
from senpid.agent.output import Output
from senpid.agent.sandbox import bubblewrap, seatbelt, seccomp
from senpid.agent.sandbox.access import Access, Secrets
from senpid.agent.sandbox.loopback import Loopback
from senpid.agent.settings import ReadOnly, ThreadSettings
from senpid.errors import describe

_PROBE_SECONDS = 20
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


class Sandbox:
    def __init__(self) -> None:
        self.shares_loopback = True  # until that is seen not to work
        self._program: str | None = None  # set once it has been seen to work
        self._nsenter: str | None = None  # likewise

    async def problem(self) -> str | None:
        """Why no command can be confined, or None. Only success is remembered, so a fix needs no restart."""
        if self._program:
            return None
        if sys.platform == "darwin":
            program = shutil.which(seatbelt.PROGRAM)
        elif os.uname().machine in seccomp.ABIS and sys.platform == "linux":
            program = _find("bwrap")
        else:
            return f"there is no sandbox for {sys.platform} on {os.uname().machine}"
        if not program:
            return "bwrap is not on PATH; install bubblewrap" if sys.platform == "linux" else "sandbox-exec is missing"
        if failure := await _try(program):
            return f"{program} does not work here: {failure}{_apparmor_hint()}"
        self._program = program
        return None

    async def confine(self, launch: Launch, access: Access, loopback: Loopback | None = None) -> Launch:
        """Only after `problem` has returned None."""
        assert self._program
        if access.network:
            loopback = None
        if sys.platform == "darwin":
            return seatbelt.confine(self._program, launch, access, loopback.listening_ports() if loopback else ())
        enter = await self._enter(self._program, loopback) if loopback and self.shares_loopback else ()
        return bubblewrap.confine(self._program, launch, access, enter)

    async def _enter(self, program: str, loopback: Loopback) -> Sequence[str]:
        """No words where sandboxes cannot nest, as with a setuid bwrap. Each command then has its own loopback."""
        if self._nsenter:
            return await loopback.enter(program, self._nsenter)
        if nsenter := _find("nsenter"):
            with contextlib.suppress(OSError):
                words = await loopback.enter(program, nsenter)
                if await _try(program, words) is None:
                    self._nsenter = nsenter
                    return words
        self.shares_loopback = False
        return ()


def _find(name: str) -> str | None:
    """The system's copy comes first, since PATH may hold a folder that commands can write."""
    program = shutil.which(name, path=os.defpath) or shutil.which(name)
    return program and os.path.realpath(program)


async def _try(program: str, enter_network: Sequence[str] = ()) -> str | None:
    """Run an empty command in the sandbox, and say what went wrong."""
    access = Access(ThreadSettings(cwd="/", sandbox=ReadOnly()), Secrets(Path("/"), ()))
    trial, output = Launch(["/bin/sh", "-c", ":"], "/", {}), Output()
    try:
        if sys.platform == "darwin":
            trial = seatbelt.confine(program, trial, access)
        else:
            trial = bubblewrap.confine(program, trial, access, enter_network)
        code = await process.run(trial, _PROBE_SECONDS, output.add)
    except OSError as error:
        return describe(error)
    return None if code == 0 else output.text().strip() or f"exit code {code}"


def _apparmor_hint() -> str:
    with contextlib.suppress(OSError):
        if APPARMOR_SWITCH.read_text().strip() == "1":
            return (
                ". AppArmor restricts user namespaces, as on Ubuntu 24.04: "
                "load the profile bwrap-userns-restrict from the package apparmor-profiles"
            )
    return ""
