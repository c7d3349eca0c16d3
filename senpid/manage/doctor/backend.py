"""Checks of the backend and of what it needs, in the environment that the daemon gives it."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Iterator

from senpid import __version__
from senpid.agent.host import TurnFailure
from senpid.agent.mcp.placement import PROJECT, stated_folder
from senpid.agent.model.client import ModelClient
from senpid.agent.model.key import read_key
from senpid.agent.sandbox.confinement import Sandbox
from senpid.instance.backends import BUILTIN
from senpid.manage.doctor.findings import FAIL, OK, WARN, Verdict
from senpid.manage.doctor.patient import Patient
from senpid.manage.owned import find_program_with
from senpid.supervisor.process import describe_exit

_PATIENCE_SECONDS = 10


def program(patient: Patient) -> Iterator[Verdict]:
    settings, kind = patient.settings, patient.settings.kind
    found = find_program_with(patient.instance, settings, patient.daemon_environment)
    if kind.check_arguments is None or settings.command[1:2] != kind.command[1:2]:
        yield OK, f"{found} is executable", None
        return
    renew = "service install" if patient.manager else "restart"
    fix = f"reinstall it; if it works in this shell, {patient.instance.command(renew)} takes this shell's PATH"
    try:
        trial = subprocess.run(
            [found, *kind.check_arguments],
            env=patient.backend_environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=3 * _PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        yield FAIL, f"{found} did not finish `{' '.join(kind.check_arguments)}`", fix
        return
    if trial.returncode:
        last_words = "".join(trial.stderr.strip().splitlines()[-1:])
        yield FAIL, f"{found} {describe_exit(trial.returncode)}: {last_words}", fix
    elif kind is BUILTIN:
        yield OK, f"builtin {__version__}", None
        yield from _mcp_programs(patient)
    else:
        yield OK, f"{' '.join(trial.stdout.split()[:4])}, at {found}", None


def _mcp_programs(patient: Patient) -> Iterator[Verdict]:
    """Only looked for, not started: a check must change nothing."""
    config_file = patient.instance.config_file
    for name, server in patient.settings.config.mcp_servers.items():
        if not (server.enabled and server.command):
            continue
        fix = f"correct [mcp_servers.{name}] in {config_file}"
        folder = stated_folder(server, config_file.parent)
        if folder and not os.path.isdir(folder):
            yield FAIL, f"MCP server {name} cannot start: its cwd {folder} is not a folder", fix
            continue
        command = os.path.expanduser(server.command)
        if "/" in command and not os.path.isabs(command) and not folder:
            continue  # it is in each thread's project
        path = (patient.backend_environment | server.env).get("PATH", os.defpath)
        if not shutil.which(os.path.join(folder or "", command) if "/" in command else command, path=path):
            # A project's own server may be on the PATH of that project's shell only.
            level = WARN if server.cwd == PROJECT else FAIL
            yield level, f"MCP server {name} cannot start: {server.command} is not a program on the daemon's PATH", fix


def sandbox(patient: Patient) -> Iterator[Verdict]:
    if patient.settings.kind is not BUILTIN:
        return
    if problem := asyncio.run(Sandbox().problem()):
        yield FAIL, problem, "on Linux, install bubblewrap and allow it user namespaces; see docs/sandbox.md"
    else:
        yield OK, "commands can be confined", None


def model(patient: Patient) -> Iterator[Verdict]:
    config, config_file = patient.settings.config.model, patient.instance.config_file
    if patient.settings.kind is not BUILTIN:
        return
    if not (config.name and config.base_url):
        yield WARN, "no model is set, so every turn will fail", f"set name and base_url under [model] in {config_file}"
        return
    try:
        names = _list_models(patient)
    except TurnFailure as failure:
        yield FAIL, failure.message, failure.hint or f"check [model] in {config_file}"
        return
    if names is None:
        yield WARN, "the endpoint answers, but lists no models", f"try {patient.instance.command('ask hello')}"
    elif {config.name, f"{config.name}:latest"} & set(names):
        yield OK, f"the endpoint offers {config.name}", None
    else:
        offered = ", ".join(names[:10]) or "none"
        yield WARN, f"the endpoint does not list {config.name}; it has {offered}", f"check name in {config_file}"


def _list_models(patient: Patient) -> list[str] | None:
    async def ask() -> list[str] | None:
        config = patient.settings.config.model
        key = read_key(config, patient.instance.config_file)
        client = ModelClient(config)
        try:
            return await client.model_names(key, _PATIENCE_SECONDS)
        finally:
            await client.close()

    # The key, the proxy and the CA settings are read from the environment, which must be the daemon's.
    own = dict(os.environ)
    os.environ.clear()
    os.environ.update(patient.backend_environment)
    try:
        return asyncio.run(ask())
    finally:
        os.environ.clear()
        os.environ.update(own)
