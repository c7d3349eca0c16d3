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
from senpid.agent.sandbox.launch import MARK_VARIABLE, Launch
from senpid.agent.tools.base import Tool, ToolContext, ToolError, milliseconds_since, parameter, spec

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
        confined = await _settle_rights(context, arguments, item)
        mark = f"{context.memory.mark}.{item.id}"
        env = command_environment(context.settings.shell_environment, context.agent.secret_variables)
        launch = Launch(argv, cwd, env | {"PWD": cwd, MARK_VARIABLE: mark})
        if confined:
            launch = context.agent.sandbox.confine(launch, context.access())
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
        item.exit_code = _TIMED_OUT if code is None else code
        item.status = "completed" if code == 0 else "failed"
    text = output.text(context.agent.tool_output_limit)
    if code == 0:
        return text or "(no output)"
    ending = f"killed after {timeout_ms} ms" if code is None else f"exit code {code}"
    return f"{text}\n[{ending}{', in the sandbox' if confined else ''}]".lstrip("\n")


async def _settle_rights(context: ToolContext, arguments: _Arguments, item: CommandExecution) -> bool:
    """Get whatever approval the command needs, and say whether it is to be confined."""
    confined = context.settings.confined
    reason = None
    if confined and arguments.sandbox_permissions == "require_escalated":
        confined, reason = False, arguments.justification or "it asks to run outside the sandbox"
    elif confined and (problem := await context.agent.sandbox_problem()):
        confined, reason = False, f"it would run with no sandbox: {problem}"
    if reason or context.settings.approval == "untrusted":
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
