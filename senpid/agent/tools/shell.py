"""The shell tool."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from senpid.agent.commands import Command
from senpid.agent.items import CommandExecution
from senpid.agent.sandbox.rules import rule_for
from senpid.agent.settings import ReadOnly
from senpid.agent.tools.base import Tool, ToolContext, ToolError, parameter, spec
from senpid.instance.agent_config import CommandRule

DEFAULT_TIMEOUT_MS = 120_000
MAX_TIMEOUT_MS = 3_600_000

_WORDS = re.compile(r"[\w./-]+")
_MAX_NAMED_PATHS = 32


class _Arguments(Struct):
    command: str
    workdir: str | None = None
    timeout_ms: Annotated[int, Meta(ge=0)] | None = None
    background: bool | None = None
    sandbox_permissions: Literal["use_default", "require_escalated"] | None = None
    justification: str | None = None


async def _run(context: ToolContext, arguments: _Arguments) -> str:
    session = context.session
    cwd = os.path.normpath(os.path.join(context.settings.cwd, arguments.workdir or ""))
    if not os.path.isdir(cwd):
        raise ToolError(f"{cwd} is not a folder. Call shell again without workdir, to run in {context.settings.cwd}.")
    item = session.commands.new_item(arguments.command, cwd)
    timeout_ms = min(arguments.timeout_ms or DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS)
    rule = _rule(context, arguments)
    with context.showing(item):
        confined = await _settle_rights(context, arguments, item, rule)
        command = await session.commands.run(
            context.host,
            item,
            session.command_environment(),
            context.access(rule) if confined else None,
            timeout_ms / 1000,
            background=bool(arguments.background),
        )
    if confined and not rule:
        command.sandbox = context.settings.sandbox
    if rule and item.status == "failed":
        session.failed_under_rule.add(arguments.command)
    context.visited += [Path(cwd, word) for word in ("", *_WORDS.findall(arguments.command)[:_MAX_NAMED_PATHS])]
    return _result(context, command, confined, timeout_ms)


def _result(context: ToolContext, command: Command, confined: bool, timeout_ms: int) -> str:
    text, item = command.read(context.session.tool_output_limit), command.item
    if command.running:
        returned = command.process.returned
        ending = f"exit code {returned.result()}, and what it started is" if returned.done() else "it is"
        ending += f" still running as background command {item.process_id}; read or stop it with the background tool"
        if confined and not context.agent.sandbox.shares_loopback:
            context.session.warn_once(context.host, _NO_LOOPBACK)
    elif item.exit_code == 0:
        return text or "(no output)"
    else:
        ending = f"killed after {timeout_ms} ms" if command.timed_out else f"exit code {item.exit_code}"
        ending += ", in the sandbox" if confined else ""
    return f"{text}\n[{ending}]".lstrip("\n")


_NO_LOOPBACK = (
    "Sandboxed commands cannot reach each other's servers here: that needs a working `nsenter`, from util-linux."
)


def _rule(context: ToolContext, arguments: _Arguments) -> CommandRule | None:
    """A rule takes the place of an escalation too, until the command has failed under it."""
    escalates = arguments.sandbox_permissions == "require_escalated"
    if isinstance(context.settings.sandbox, ReadOnly):
        return None
    if escalates and arguments.command in context.session.failed_under_rule:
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
    elif confined and (problem := await context.agent.sandbox.problem()):
        confined, reason = False, f"it would run with no sandbox: {problem}"
    if reason or (context.settings.approval == "untrusted" and not rule):
        await context.get_approval(item, (arguments.command, item.cwd, confined), reason)
    return confined


SHELL = Tool(
    spec(
        "shell",
        "Run a shell command and return its output.",
        {"command": parameter("string", "A bash command line")},
        {
            "workdir": parameter("string", "Leave out to use the working folder"),
            "timeout_ms": parameter("integer", f"Default {DEFAULT_TIMEOUT_MS}"),
            "background": parameter("boolean", "For a server or a program that needs input: leave it running"),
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
