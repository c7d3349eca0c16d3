"""A check of an ACP agent, in the environment that a thread from this shell would give it."""

import asyncio
import os
import tempfile
from collections.abc import Iterator

from senpid.acp.presets import Program, preset_of
from senpid.acp.session import AgentSession, Place
from senpid.agent.host import TurnFailure
from senpid.errors import ConfigError
from senpid.instance.environment import thread_variables
from senpid.manage.doctor.context import Context
from senpid.manage.doctor.findings import FAIL, OK, WARN, Verdict
from senpid.manage.service_control import find_program_with
from senpid.processes.tree import MARK_VARIABLE


def agent(context: Context) -> Iterator[Verdict]:
    """It opens a session in an empty folder, since only that shows some faults. No prompt is sent."""
    settings = context.settings
    if not settings.kind.speaks_acp:
        return
    try:
        found = find_program_with(context.instance, settings, context.daemon_environment)
    except ConfigError:
        return  # the check of the backend has said so
    command, preset = [found, *settings.command[1:]], preset_of(settings.kind.name)
    program = Program(command, preset, settings.agent_start_timeout, settings.hang_timeout)
    given = thread_variables(settings, context.backend_environment, MARK_VARIABLE)
    environment = given.passed | (dict(os.environ) if settings.client_env else given.baseline) | given.imposed
    with tempfile.TemporaryDirectory() as folder:
        session = AgentSession(program, Place(folder, environment))
        try:
            asyncio.run(_try(session))
        except TurnFailure as failure:
            yield FAIL, failure.message, failure.hint or "run the agent yourself to see why"
            return
    yield from _findings(context, program, session)


async def _try(session: AgentSession) -> None:
    try:
        await session.start()
        await session.check_login()
        await session.open()
    finally:
        await session.close(delete=True)


def _findings(context: Context, program: Program, session: AgentSession) -> Iterator[Verdict]:
    name = session.connection.process.safe(f"{session.info.name or program.name} {session.info.version}".strip())
    yield OK, f"{name} speaks ACP, and can open a session", None
    offered = session.options["mode"].ids if "mode" in session.options else []
    needed = (program.preset.plan_mode, program.preset.asking_mode) if program.preset.modes else ()
    for mode in needed:
        if mode and mode not in offered:
            yield FAIL, f"it has no mode `{mode}`, which senpid needs", "use a release that docs/acp.md names"
    if not session.capabilities.can_resume:
        fix = f"archive the threads that you have finished with, or run {context.instance.command('restart')}"
        yield WARN, "it cannot resume a session, so its threads never sleep", fix
    if session.connection.printed_noise:
        yield WARN, "it prints lines that are not ACP, which senpid skips", "have it log to stderr"
