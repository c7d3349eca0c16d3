"""Commands that the user runs, rather than the model."""

from collections.abc import Mapping, Sequence

from senpid.agent import process
from senpid.agent.history import NoteEntry
from senpid.agent.host import Host
from senpid.agent.launch import MARK_VARIABLE, Launch
from senpid.agent.session import Session
from senpid.errors import SenpidError, describe


async def run_in_thread(session: Session, host: Host, script: str, timeout: float) -> NoteEntry:
    """Run `!script` with no sandbox, as an item of the turn. Returns what to tell the model."""
    item = session.commands.new_item(script, session.settings.cwd, "userShell")
    host.item_started(item)
    stays = False
    try:
        command = await session.commands.run(host, item, session.command_environment(), None, timeout)
        output, stays = command.read(session.tool_output_limit), command.running
    except OSError as error:
        output = item.aggregated_output = describe(error)
        item.exit_code = 1
    finally:
        if not stays:
            item.status = "failed" if item.status == "inProgress" else item.status
            host.item_completed(item)
    ending = "It is still running." if stays else f"Exit code {item.exit_code}."
    return NoteEntry(f"<user_command>\nThe user ran: {script}\n{ending} Its output:\n{output}\n</user_command>")


async def run_alone(
    session: Session,
    argv: Sequence[str],
    changes: Mapping[str, str | None],
    timeout: float | None,
    output: process.Sink,
    errors: process.Sink,
) -> int:
    """Run a program in the session's sandbox, outside any turn. In `changes`, None removes a variable."""
    cwd, sandbox = session.settings.cwd, session.agent.sandbox
    environment = {**session.command_environment(), "PWD": cwd, **changes, MARK_VARIABLE: session.commands.new_mark()}
    launch = Launch(list(argv), cwd, {name: value for name, value in environment.items() if value is not None})
    if session.settings.confined:
        if problem := await sandbox.problem():
            raise SenpidError(f"the command cannot be confined: {problem}", "run `senpid doctor`")
        launch = await sandbox.confine(launch, session.access())
    code = await process.run(launch, timeout, output, errors)
    return process.TIMED_OUT if code is None else code
