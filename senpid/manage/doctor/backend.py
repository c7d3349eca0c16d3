"""Checks of the backend and of what it needs, in the environment that the daemon gives it."""

import asyncio
import subprocess
from collections.abc import Iterator

from senpid import __version__
from senpid.agent.sandbox.confinement import Sandbox
from senpid.instance.backends import BUILTIN
from senpid.manage.doctor.context import Context
from senpid.manage.doctor.findings import FAIL, OK, Verdict
from senpid.manage.service_control import find_program_with
from senpid.supervisor.process import describe_exit


def program(context: Context) -> Iterator[Verdict]:
    settings, kind = context.settings, context.settings.kind
    found = find_program_with(context.instance, settings, context.daemon_environment)
    if kind.check_arguments is None or settings.command[1:2] != kind.command[1:2]:
        yield OK, f"{found} is executable", None
        return
    renew = "service install" if context.manager else "restart"
    fix = f"reinstall it; if it works in this shell, {context.instance.command(renew)} takes this shell's PATH"
    try:
        trial = context.try_backend(found, kind.check_arguments)
    except subprocess.TimeoutExpired:
        yield FAIL, f"{found} did not finish `{' '.join(kind.check_arguments)}`", fix
        return
    if trial.returncode:
        last_words = "".join(trial.stderr.strip().splitlines()[-1:])
        yield FAIL, f"{found} {describe_exit(trial.returncode)}: {last_words}", fix
    elif kind is BUILTIN:
        yield OK, f"builtin {__version__}", None
    else:
        yield OK, f"{' '.join(trial.stdout.split()[:4])}, at {found}", None


def sandbox(context: Context) -> Iterator[Verdict]:
    if context.settings.kind is not BUILTIN:
        return
    if problem := asyncio.run(Sandbox().problem()):
        yield FAIL, problem, "on Linux, install bubblewrap and allow it user namespaces; see docs/sandbox.md"
    else:
        yield OK, "commands can be confined", None
