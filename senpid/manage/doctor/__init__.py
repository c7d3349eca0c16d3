"""Checking an instance's set-up, without changing or waking it."""

import os
from collections.abc import Iterator

from senpid.errors import SenpidError, describe
from senpid.instance.paths import Instance
from senpid.instance.text import redact, secrets_in
from senpid.manage.doctor import acp, backend, codex, daemon, files, mcp_servers, models, notify
from senpid.manage.doctor.context import Context
from senpid.manage.doctor.findings import FAIL, OK, Finding

_CHECKS = {
    "permissions": files.permissions,
    "daemon": daemon.health,
    "backend": backend.program,
    "codex": codex.config,
    "agent": acp.agent,
    "descriptors": daemon.descriptors,
    "sandbox": backend.sandbox,
    "model": models.presence,
    "context": models.context_sizes,
    "tools": models.tool_supports,
    "mcp": mcp_servers.servers,
    "service": daemon.service,
    "lingering": daemon.lingering,
    "environment": daemon.environment,
    "attachment": files.attachment,
    "notify": notify.command,
}


def examine(instance: Instance) -> Iterator[Finding]:
    secrets = secrets_in(os.environ)
    try:
        context = Context(instance)
    except SenpidError as error:
        # Every other check depends on the settings.
        yield Finding("config", FAIL, redact(error.message, secrets), error.hint or "correct it, and run this again")
        return
    has_config = instance.config_file.exists()
    yield Finding("config", OK, f"{instance.config_file} is {'valid' if has_config else 'absent, which is fine'}")
    secrets |= secrets_in(context.backend_environment)
    for name, check in _CHECKS.items():
        try:
            verdicts = list(check(context))
        except SenpidError as error:
            verdicts = [(FAIL, error.message, error.hint or "correct it, and run this again")]
        except OSError as error:
            verdicts = [(FAIL, describe(error), "correct it, and run this again")]
        for level, message, fix in verdicts:
            yield Finding(name, level, redact(message, secrets), fix)
