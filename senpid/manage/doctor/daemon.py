"""Checks of the supervisor and its service."""

import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress

from senpid.instance.environment import differing_credentials
from senpid.instance.text import secrets_in
from senpid.manage import service_control
from senpid.manage.doctor.context import Context
from senpid.manage.doctor.findings import FAIL, OK, WARN, Verdict
from senpid.manage.services import missing_variables
from senpid.manage.status import exit_code_of, way_to_upgrade

_ENOUGH_DESCRIPTORS = 1024


def health(context: Context) -> Iterator[Verdict]:
    found, run = context.status, context.instance.command
    backend = found["backend"]
    if found["status"] == "error":
        yield FAIL, found["message"], found["hint"] or f"see {run('logs')}"
    elif found["status"] == "running-unmanaged":
        yield FAIL, f"another server holds {found['listen']}", "stop it, or choose another address"
    elif found["status"] == "not-running" and found.get("message"):
        yield FAIL, f"it could not start: {found['message']}", f"fix the cause, then run {run('start')}"
    elif found["status"] == "not-running":
        yield WARN, "it is not running", f"run {run('start')}"
    elif found.get("problems"):
        yield from ((FAIL, problem, f"see {run('status')}") for problem in found["problems"])
    elif exit_code_of(found):
        cause = f": {backend['error']}" if backend.get("error") else ""
        yield FAIL, f"its backend is {backend['state']}{cause}", f"see {run('logs')}, then run {run('reload --now')}"
    elif found.get("code_changed"):
        yield WARN, "senpid's own code has changed on disk", f"run {run('reload')}"
    elif found.get("cli_version"):
        yield (
            WARN,
            f"it is senpid {found['version']}, and this is {found['cli_version']}",
            f"run {run(way_to_upgrade(found))}",
        )
    elif found.get("needs_reload"):
        yield from ((WARN, change, f"run {run('reload')}") for change in found["needs_reload"])
    elif backend.get("binary_changed"):
        yield WARN, "the backend's binary has changed on disk", f"run {run('reload')}"
    else:
        yield OK, "it is waiting on its socket" if found.get("waiting_on_socket") else "it is running", None


def service(context: Context) -> Iterator[Verdict]:
    manager, installation = context.manager, context.installation
    reinstall = f"run {context.instance.command('service install')}"
    if manager is None:
        yield OK, f"none; {context.instance.command('service install')} starts the instance at each login", None
        return
    manager.require()
    if installation is None:
        yield OK, f"{manager.kind} runs {manager.label}, from a file that senpid does not manage", None
        return
    service_control.check_interpreter(context.instance, installation)
    if outdated := service_control.outdated_files(manager, service_control.job_of(installation, context.settings)):
        path = next(iter(outdated))
        yield FAIL, f"{path} is {'out of date' if path.exists() else 'missing'}", reinstall
    elif not manager.is_enabled():
        yield WARN, f"{manager.label} is disabled, so it will not start at login", reinstall
    else:
        yield OK, f"{manager.kind} runs {manager.label}, and its files are up to date", None


def lingering(context: Context) -> Iterator[Verdict]:
    if context.manager and (caveat := context.manager.caveat()):
        yield WARN, caveat.message, caveat.hint
    elif context.manager and context.manager.kind == "systemd":
        yield OK, "the service outlives your sessions", None


def environment(context: Context) -> Iterator[Verdict]:
    """Names only: the values are secrets."""
    instance, settings = context.instance, context.settings
    different = differing_credentials(instance, settings, os.environ, context.daemon_environment)
    missing = context.manager and missing_variables(instance, settings, context.daemon_environment)
    if missing:
        yield WARN, missing.message, missing.hint
    elif different:
        fix = f"{instance.command('service install' if context.manager else 'restart')} takes this shell's"
        if context.manager and secrets_in({name: os.environ.get(name, "") for name in different}):
            fix = "a service takes no key from a shell: put the right one in its env_file"
        yield WARN, f"this shell and the daemon differ in {', '.join(different)}", fix
    else:
        yield OK, "the daemon has this shell's keys and proxy", None


def descriptors(context: Context) -> Iterator[Verdict]:
    """Each thread and each of its MCP servers takes several, and the backend inherits the supervisor's limit."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if context.status["pid"] and sys.platform == "linux":
        with suppress(OSError):
            limit = resource.prlimit(context.status["pid"], resource.RLIMIT_NOFILE)[1]
    if limit != resource.RLIM_INFINITY and limit < _ENOUGH_DESCRIPTORS:
        fix = f"raise the hard limit (`ulimit -Hn`), and run {context.instance.command('restart')}"
        yield WARN, f"the limit of {limit} open files leaves room for only a few threads", fix
