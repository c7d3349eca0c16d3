"""Checks of Codex's own set-up, in the environment that the daemon gives it."""

import subprocess
from collections.abc import Iterator

from senpid.instance.codex_config import codex_home
from senpid.manage.doctor.context import Context
from senpid.manage.doctor.findings import FAIL, OK, Verdict
from senpid.manage.service_control import find_program_with


def config(context: Context) -> Iterator[Verdict]:
    settings, arguments = context.settings, context.settings.kind.config_check_arguments
    if arguments is None or settings.command[1:2] != settings.kind.command[1:2]:
        return
    program = find_program_with(context.instance, settings, context.daemon_environment)
    path = codex_home(context.backend_environment) / "config.toml"
    try:
        trial = context.try_backend(program, arguments)
    except subprocess.TimeoutExpired:
        yield FAIL, f"{program} did not finish `{' '.join(arguments)}`", "run that yourself to see why"
        return
    if trial.returncode:
        cause = trial.stderr.partition("Caused by:")[2] or trial.stderr
        lines = [line.strip() for line in cause.partition("Stack backtrace")[0].splitlines() if line.strip()]
        yield FAIL, f"Codex cannot load its config: {' '.join(lines[:2])}", f"correct {path}"
    else:
        yield OK, f"Codex can load {path}", None
