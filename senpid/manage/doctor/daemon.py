"""Checks of the supervisor and its service."""

import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress

from senpid.instance.environment import differing_credentials
from senpid.instance.text import secrets_in
from senpid.manage import owned
from senpid.manage.doctor.findings import FAIL, OK, WARN, Verdict
from senpid.manage.doctor.patient import Patient
from senpid.manage.services import missing_variables
from senpid.manage.status import exit_code_of, way_to_upgrade

_ENOUGH_DESCRIPTORS = 1024


def health(patient: Patient) -> Iterator[Verdict]:
    found, run = patient.status, patient.instance.command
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


def service(patient: Patient) -> Iterator[Verdict]:
    manager, installation = patient.manager, patient.installation
    reinstall = f"run {patient.instance.command('service install')}"
    if manager is None:
        yield OK, f"none; {patient.instance.command('service install')} starts the instance at each login", None
        return
    manager.require()
    if installation is None:
        yield OK, f"{manager.kind} runs {manager.label}, from a file that senpid does not manage", None
        return
    owned.check_interpreter(patient.instance, installation)
    if outdated := owned.outdated_files(manager, owned.job_of(installation, patient.settings)):
        path = next(iter(outdated))
        yield FAIL, f"{path} is {'out of date' if path.exists() else 'missing'}", reinstall
    elif not manager.is_enabled():
        yield WARN, f"{manager.label} is disabled, so it will not start at login", reinstall
    else:
        yield OK, f"{manager.kind} runs {manager.label}, and its files are up to date", None


def lingering(patient: Patient) -> Iterator[Verdict]:
    if patient.manager and (caveat := patient.manager.caveat()):
        yield WARN, caveat.message, caveat.hint
    elif patient.manager and patient.manager.kind == "systemd":
        yield OK, "the service outlives your sessions", None


def environment(patient: Patient) -> Iterator[Verdict]:
    """Names only: the values are secrets."""
    instance, settings = patient.instance, patient.settings
    different = differing_credentials(instance, settings, os.environ, patient.daemon_environment)
    missing = patient.manager and missing_variables(instance, settings, patient.daemon_environment)
    if missing:
        yield WARN, missing.message, missing.hint
    elif different:
        fix = f"{instance.command('service install' if patient.manager else 'restart')} takes this shell's"
        if patient.manager and secrets_in({name: os.environ.get(name, "") for name in different}):
            fix = "a service takes no key from a shell: put the right one in its env_file"
        yield WARN, f"this shell and the daemon differ in {', '.join(different)}", fix
    else:
        yield OK, "the daemon has this shell's keys and proxy", None


def descriptors(patient: Patient) -> Iterator[Verdict]:
    """Each thread and each of its MCP servers takes several, and the backend inherits the supervisor's limit."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if patient.status["pid"] and sys.platform == "linux":
        with suppress(OSError):
            limit = resource.prlimit(patient.status["pid"], resource.RLIMIT_NOFILE)[1]
    if limit != resource.RLIM_INFINITY and limit < _ENOUGH_DESCRIPTORS:
        fix = f"raise the hard limit (`ulimit -Hn`), and run {patient.instance.command('restart')}"
        yield WARN, f"the limit of {limit} open files leaves room for only a few threads", fix
