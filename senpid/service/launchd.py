"""A launchd agent. Only launchctl's exit codes are used, since its text is no interface."""

import json
import os
import plistlib
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from senpid.errors import SenpidError
from senpid.instance.lock import is_locked
from senpid.service.manager import Job, Manager, ServiceState, run_tool
from senpid.service.places import agent_folder, outcome_file

_PORTABLE_PATH = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_EXIT_SECONDS = 60  # launchd allows an agent no more
_BOOTSTRAP_SECONDS = 20.0
_TRANSIENT = (5, 37)  # what `bootstrap` exits with while the old job is still being removed
_SPAWN_SECONDS = 20.0  # launchd may hold a start back for 10 s


def _succeeds(*words: str) -> bool:
    return run_tool("launchctl", *words).returncode == 0


def _within(seconds: float, condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


class Launchd(Manager):
    kind = "launchd"

    @staticmethod
    def usual_folder() -> Path:
        return agent_folder()

    @property
    def paths(self) -> list[Path]:
        return [self.folder / f"{self._job}.plist"]

    @property
    def _job(self) -> str:
        return f"local.{self.label}"

    @property
    def _domains(self) -> tuple[str, str]:
        return f"gui/{os.getuid()}", f"user/{os.getuid()}"

    def _has_no_desktop(self) -> bool:
        desktop, background = self._domains
        return not _succeeds("print", desktop) and _succeeds("print", background)

    def render(self, job: Job) -> dict[Path, str]:
        portable = ["/usr/bin/env", "senpid", "service", "run", "-n", self.instance.name]
        agent = {
            "Label": self._job,
            "ProgramArguments": self.launcher(job.python) if job.python else portable,
            "EnvironmentVariables": dict(job.environment) or {"PATH": _PORTABLE_PATH},
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},  # a stop and a start that failed both exit 0
            "ExitTimeOut": _EXIT_SECONDS,
            "ProcessType": "Interactive",  # or the agent's builds are throttled
            # One type only: with both, a desktop login would load it into two domains.
            "LimitLoadToSessionType": "Background" if job.python and self._has_no_desktop() else "Aqua",
        }
        try:
            text = plistlib.dumps(agent, sort_keys=False).decode()
        except ValueError:
            raise SenpidError("a plist cannot hold control characters, and one of senpid's paths has some") from None
        return {self.paths[0]: text.replace("<plist", f"<!-- {self.signature} -->\n<plist", 1) if job.python else text}

    def is_enabled(self) -> bool:
        return self.paths[0].exists()

    def require(self) -> None:
        if not any(_succeeds("print", domain) for domain in self._domains):
            raise SenpidError("launchd cannot be reached", "it is on macOS only; `service show` prints its file")

    def enable(self) -> None:
        """launchd loads whatever is in the folder at login, and `start` loads it now."""

    def remove(self) -> None:
        self.delete_files()
        outcome_file(self.instance).unlink(missing_ok=True)

    def start(self, job: Job) -> None:
        self.stop()  # a job that is still loaded would run without rereading its file
        domain = self._domains[self._has_no_desktop()]
        _succeeds("enable", f"{domain}/{self._job}")
        deadline = time.monotonic() + _BOOTSTRAP_SECONDS
        while (done := run_tool("launchctl", "bootstrap", domain, str(self.paths[0]))).returncode:
            if done.returncode not in _TRANSIENT or time.monotonic() > deadline:
                raise SenpidError(f"`launchctl bootstrap {domain}` failed: {done.stderr.strip()}")
            time.sleep(0.25)
        while not (outcome := self._outcome()):
            if not _within(_SPAWN_SECONDS, lambda: is_locked(self.instance) or self._outcome()):
                raise SenpidError("launchd did not start the agent", f"run {self.instance.command('doctor')}")
            time.sleep(0.02)
        if "error" in outcome:
            raise SenpidError(outcome["error"], outcome.get("hint"))

    def stop(self) -> None:
        for domain in self._domains:
            self._unload(f"{domain}/{self._job}")
        outcome_file(self.instance).unlink(missing_ok=True)

    def _unload(self, target: str) -> None:
        def is_gone() -> bool:
            # `bootout` returns early, and fails while another operation is in progress.
            if not _succeeds("print", target):
                return True
            _succeeds("bootout", target)
            return False

        if not _within(_EXIT_SECONDS + 10, is_gone):
            raise SenpidError(f"launchd did not unload {target}", f"see `launchctl print {target}`")

    def _outcome(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, IndexError):
            return dict(json.loads(outcome_file(self.instance).read_bytes().splitlines()[-1]))
        return {}

    def state(self) -> ServiceState:
        return ServiceState(failure=self._outcome().get("error"))

    def environment(self) -> dict[str, str]:
        return {}

    def caveat(self) -> SenpidError | None:
        if not self._has_no_desktop():
            return None
        return SenpidError(
            "nobody is logged in at the desktop, so the agent may not return by itself after a reboot",
            f"{self.instance.command('start')} and {self.instance.command('stdio')} bring it back",
        )
