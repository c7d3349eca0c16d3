"""The commands that use an instance as its client."""

import asyncio
import json
import os
import sys
import time
from typing import Any

import click

from senpid.errors import SenpidError, UsageError
from senpid.instance.paths import Instance
from senpid.manage import conversation, instances
from senpid_cli.common import EXIT_INTERRUPTED, command, fail, json_option, note, print_json, safe, say

Json = dict[str, Any]


class TerminalAudience:
    """The answer goes to stdout, and what the agent does to stderr."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._mid_line = False

    def text(self, delta: str) -> None:
        if delta and not self._quiet:
            click.echo(safe(delta), nl=False)
            self._mid_line = not delta.endswith("\n")

    def end_line(self) -> None:
        if self._mid_line:
            self.text("\n")

    def note(self, text: str) -> None:
        self.end_line()
        note(text)

    def item(self, item: Json, *, done: bool) -> None:
        kind, status = item["type"], item.get("status")
        if kind == "agentMessage" and done:
            self.end_line()
        elif kind == "commandExecution" and not done:
            self.note(f"$ {item['command']}")
        elif kind == "commandExecution" and status != "completed":
            self.note(f"  {status}" if item.get("exitCode") is None else f"  exit status {item['exitCode']}")
        elif kind == "fileChange" and done:
            self.note(f"edit {status}: {', '.join(change['path'] for change in item['changes'])}")
        elif kind == "mcpToolCall" and not done:
            self.note(f"tool: {item['server']}/{item['tool']}")

    async def approves(self, request: Json, item: Json) -> bool:
        for change in item.get("changes", ()):
            self.note(f"{change['path']}:\n{change['diff']}")
        subject = f"run {request['command']!r}" if request.get("command") else "make this change"
        reason = f" ({request['reason']!r})" if request.get("reason") else ""
        if not (os.isatty(0) and os.isatty(2)):
            self.note(f"declined to {subject}{reason}: there is no terminal to ask")
            return False
        import termios

        self.end_line()
        termios.tcflush(0, termios.TCIFLUSH)  # what was typed earlier is no answer to this question
        click.echo(safe(f"Allow the agent to {subject}{reason}? [y/N] "), err=True, nl=False)
        loop, typed = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(0, typed.set)
        try:
            await typed.wait()
        finally:
            loop.remove_reader(0)
        return os.read(0, 1024).strip().lower() in (b"y", b"yes")


@command()
@click.argument("prompt", nargs=-1, required=True)
@click.option("--thread", metavar="ID", help="Continue this thread.")
@json_option
def ask(instance: Instance, prompt: tuple[str, ...], thread: str | None, as_json: bool) -> None:
    """Run one turn in the current folder, and stream the answer.

    Starts the instance if need be. Approvals are asked at the terminal, and declined without one.
    A PROMPT of - is read from stdin.

    \b
    Examples:
      senpid ask "why does the build fail?"
      senpid ask --thread ID "fix it"
    """
    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if prompt == ("-",) else " ".join(prompt)
    if not text.strip():
        raise UsageError("the prompt is empty")
    text = text.encode(errors="replace").decode()
    audience = TerminalAudience(quiet=as_json)
    outcome = asyncio.run(conversation.ask(instances.url_of_started(instance, note), text, thread, audience))
    audience.end_line()
    if outcome["status"] != "completed":
        error = SenpidError(outcome["message"] or f"the turn was {outcome['status']}")
        if outcome["status"] == "interrupted":
            error.exit_code = EXIT_INTERRUPTED
        raise fail(error, as_json, **outcome | {"message": error.message})
    if as_json:
        print_json(outcome)
    elif thread is None:
        note(f"thread: {outcome['thread']}")


@command()
@click.option("--limit", type=click.IntRange(1), default=25, show_default=True)
@click.option("--search", metavar="TEXT", help="Only threads whose title has this text.")
@json_option
def threads(instance: Instance, limit: int, search: str | None, as_json: bool) -> None:
    """List threads, the latest first.

    \b
    Example:
      senpid threads --limit 5
    """
    listed = asyncio.run(conversation.list_threads(instances.url(instance), limit, search))
    if as_json:
        print_json(listed)
        return
    if not listed:
        note("No threads.")
    for thread in listed:
        title = " ".join((thread.get("name") or thread["preview"]).split())[:60]
        updated = time.strftime("%Y-%m-%d %H:%M", time.localtime(thread["updatedAt"]))
        state = "active" if thread["status"]["type"] == "active" else "idle"
        say(f"{thread['id']}  {updated}  {state:<6}  {thread['cwd']}  {title}".replace("\n", " "))


@command()
@click.argument("thread")
@json_option
def interrupt(instance: Instance, thread: str, as_json: bool) -> None:
    """End a thread's running turn.

    \b
    Example:
      senpid interrupt ID      `senpid status -v` lists the busy threads
    """
    outcome = instances.order(instance, "interrupt", note, thread=thread)
    if as_json:
        print_json(outcome)
    else:
        say(f"interrupted turn {outcome['turn']}")


@command()
@click.argument("method")
@click.argument("params", metavar="[JSON]", default="{}")
@json_option
def call(instance: Instance, method: str, params: str, as_json: bool) -> None:
    """Send one request, and print its result as JSON.

    JSON of - is read from stdin.

    \b
    Example:
      senpid call thread/list '{"limit": 3}'
    """
    try:
        decoded = json.loads(sys.stdin.buffer.read() if params == "-" else params)
        json.dumps(decoded, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the params are not JSON: {error}", "quote them, as in '{\"limit\": 3}'") from None
    try:
        print_json(asyncio.run(conversation.call(instances.url(instance), method, decoded)))
    except conversation.RequestFailed as failure:
        raise fail(failure, as_json, error=failure.rpc_error.to_wire()) from None
