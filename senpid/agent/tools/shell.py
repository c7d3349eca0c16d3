"""The shell tool."""

import functools
import os
import shlex
import shutil
import sys
import time
from typing import Annotated, Literal

from msgspec import Meta, Struct

from senpid.agent import process
from senpid.agent.environment import command_environment
from senpid.agent.items import CommandExecution, UnknownAction
from senpid.agent.launch import MARK_VARIABLE, Launch
from senpid.agent.sandbox.rules import rule_for
from senpid.agent.settings import ReadOnly
from senpid.agent.tools.base import Tool, ToolContext, ToolError, milliseconds_since, parameter, spec
from senpid.instance.agent_config import CommandRule

DEFAULT_TIMEOUT_MS = 120_000
MAX_TIMEOUT_MS = 3_600_000
_TIMED_OUT = 124  # as timeout(1) reports it


class _Arguments(Struct):
    command: str
    workdir: str | None = None
    timeout_ms: Annotated[int, Meta(gt=0)] | None = None
    sandbox_permissions: Literal["use_default", "require_escalated"] | None = None
    justification: str | None = None


@functools.cache
def shell_program() -> str:
    return shutil.which("bash", path=os.defpath) or "/bin/sh"


async def _run(context: ToolContext, arguments: _Arguments) -> str:
    cwd = os.path.normpath(os.path.join(context.settings.cwd, arguments.workdir or ""))
    if not os.path.isdir(cwd):
        raise ToolError(f"{cwd} is not a folder")
    argv = [shell_program(), "-c", arguments.command]
    item = CommandExecution(shlex.join(argv), cwd, [UnknownAction(arguments.command)])
    with context.showing(item):
        rule = _rule(context, arguments)
        confined = await _settle_rights(context, arguments, item, rule)
        access = context.access(rule)
        mark = f"{context.memory.mark}.{item.id}"
        env = command_environment(context.settings.shell_environment, context.agent.secret_variables)
        launch = Launch(argv, cwd, env | {"PWD": cwd, MARK_VARIABLE: mark})
        if confined:
            launch = context.agent.sandbox.confine(launch, access)
        # On Linux, the sandbox's process namespace ends with its command.
        context.memory.may_have_processes |= not (confined and sys.platform == "linux")

        timeout_ms = min(arguments.timeout_ms or DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS)
        output = process.Output(functools.partial(context.host.output_delta, item))
        started, code = time.monotonic(), None
        try:
            code = await process.run(launch, output, timeout_ms / 1000)
        finally:
            item.aggregated_output = output.text() or None
            item.duration_ms = milliseconds_since(started)
            if code is None:  # a sandbox too, if it was killed before it could tie its life to its parent
                await process.kill_marked(mark)
            for path in access.remove_forbidden():
                context.host.warning(f"The command made {path}, which could make git run a program. It was removed.")
        if rule and code != 0:
            context.memory.failed_under_rule.add(arguments.command)
        item.exit_code = _TIMED_OUT if code is None else code
        item.status = "completed" if code == 0 else "failed"
    text = output.text(context.agent.tool_output_limit)
    if code == 0:
        return text or "(no output)"
    ending = f"killed after {timeout_ms} ms" if code is None else f"exit code {code}"
    return f"{text}\n[{ending}{', in the sandbox' if confined else ''}]".lstrip("\n")


def _rule(context: ToolContext, arguments: _Arguments) -> CommandRule | None:
    """A rule takes the place of an escalation too, until the command has failed under it."""
    escalates = arguments.sandbox_permissions == "require_escalated"
    if isinstance(context.settings.sandbox, ReadOnly):
        return None
    if escalates and arguments.command in context.memory.failed_under_rule:
        return None
    return rule_for(arguments.command, context.agent.permissions.rules)


async def _settle_rights(
    context: ToolContext, arguments: _Arguments, item: CommandExecution, rule: CommandRule | None
) -> bool:
    """Get whatever approval the command needs, and say whether it is to be confined."""
    confined = context.settings.confined
    reason = None
    if confined and arguments.sandbox_permissions == "require_escalated" and not rule:
        confined, reason = False, arguments.justification or "it asks to run outside the sandbox"
    elif confined and (problem := await context.agent.sandbox_problem()):
        confined, reason = False, f"it would run with no sandbox: {problem}"
    if reason or (context.settings.approval == "untrusted" and not rule):
        await context.get_approval(item, (arguments.command, item.cwd, confined), reason)
    return confined


SHELL = Tool(
    spec(
        "shell",
        "Run a shell command with no terminal and no input, and return its output.",
        {"command": parameter("string")},
        {
            "workdir": parameter("string"),
            "timeout_ms": parameter("integer", f"Default {DEFAULT_TIMEOUT_MS}"),
            "sandbox_permissions": parameter(
                "string",
                "require_escalated asks the user to run it outside the sandbox",
                enum=["use_default", "require_escalated"],
            ),
            "justification": parameter("string", "Why it must run outside the sandbox"),
        },
    ),
    _Arguments,
    _run,
)
