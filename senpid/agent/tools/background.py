"""The tool for commands that the shell tool left running."""

import asyncio
import shlex
from typing import Annotated

from msgspec import Meta, Struct

from senpid.agent.commands import Command
from senpid.agent.items import CommandExecution, UnknownAction
from senpid.agent.tools.base import Tool, ToolContext, ToolError, parameter, spec

READ_WAIT_MS = 5000
INPUT_WAIT_MS = 500
MAX_WAIT_MS = 600_000


class _Arguments(Struct):
    id: int | None = None
    input: str | None = None
    stop: bool | None = None
    wait_ms: Annotated[int, Meta(ge=0)] | None = None


async def _run(context: ToolContext, arguments: _Arguments) -> str:
    commands = context.session.commands
    name = next(reversed(commands.background), "") if arguments.id is None else str(arguments.id)
    command = commands.background.get(name)
    if command is None:
        known = ", ".join(commands.background) or "none"
        raise ToolError(f"there is no background command {name}; the background commands are: {known}")
    if command.running and arguments.stop:
        await asyncio.shield(commands.stop(command))
    elif command.running:
        if arguments.input:
            await _type(context, command, arguments.input)
        usual = INPUT_WAIT_MS if arguments.input else READ_WAIT_MS
        wait_ms = usual if arguments.wait_ms is None else min(arguments.wait_ms, MAX_WAIT_MS)
        await asyncio.wait([command.process.ended], timeout=wait_ms / 1000)
    state = "still running"
    if not command.running:
        del commands.background[name]
        state = "stopped" if command.item.exit_code is None else f"exit code {command.item.exit_code}"
    return f"{command.read(context.session.tool_output_limit)}\n[{state}]".lstrip("\n")


async def _type(context: ToolContext, command: Command, text: str) -> None:
    if not command.process.has_terminal:
        raise ToolError("that command takes no input; start it again with background set")
    settings = context.settings
    # Typed into a shell, input is a command. It must not borrow rights that only the first was given.
    beyond = settings.confined and command.sandbox != settings.sandbox
    if beyond or settings.approval == "untrusted":
        line = f"printf %s {shlex.quote(text)} | {command.script}"
        item = CommandExecution(line, command.item.cwd, [UnknownAction(line)])
        with context.showing(item):
            reason = "it types into a command that runs with more rights than the sandbox gives" if beyond else None
            await context.get_approval(item, (command.item.id, text), reason)
            item.status, item.exit_code = "completed", 0
    if command.running:
        data = text.encode()
        written = command.process.write(data)
        context.host.input_typed(command.item, data[:written].decode(errors="ignore"))
        if written < len(data):
            raise ToolError(f"the command had room for only the first {written} bytes of the input")


BACKGROUND = Tool(
    spec(
        "background",
        "Read the new output of a background command, type into it, or stop it. Other commands cannot kill it.",
        {},
        {
            "id": parameter("integer", "Default: the latest"),
            "input": parameter("string", "End a line with \\n"),
            "stop": parameter("boolean", "End the command"),
            "wait_ms": parameter("integer", "How long to wait for it first"),
        },
    ),
    _Arguments,
    _run,
)
