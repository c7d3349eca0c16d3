"""The facts that several checks need."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress

import psutil

from senpid.instance.environment import backend_environment
from senpid.instance.paths import Instance
from senpid.instance.settings import load_settings
from senpid.manage import instances
from senpid.manage.status import service_of, status
from senpid.processes.tree import environment_of
from senpid.service.installed import read_installation

_TRIAL_SECONDS = 30


class Context:
    """Raises SenpidError if the settings cannot be read."""

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.settings = load_settings(instance, instances.running_flags(instance))
        self.status = status(instance)
        self.manager = service_of(instance)
        self.installation = read_installation(instance)
        self.daemon_environment = self._daemon_environment()
        self.backend_environment = backend_environment(instance, self.settings, self.daemon_environment)

    def try_backend(self, program: str, arguments: Sequence[str]) -> subprocess.CompletedProcess[str]:
        """Run the backend's program as the daemon would. Raises TimeoutExpired."""
        return subprocess.run(
            [program, *arguments],
            env=self.backend_environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
        )

    def _daemon_environment(self) -> dict[str, str]:
        """What the supervisor has, or would have if it were started from here."""
        if self.status["pid"]:
            with suppress(psutil.Error):
                if environment := environment_of(psutil.Process(self.status["pid"])):
                    return environment
        if self.manager:
            recorded = self.installation.environment if self.installation else {}
            return {"PATH": os.defpath} | self.manager.environment() | recorded
        return dict(os.environ)
