"""The root command. Each command's module is imported only when it is run."""

import io
import os
import sys
import threading
from contextlib import suppress
from importlib import import_module

import click

from senpid import __version__

# Each command's module, and the first line of its help. With those here, `--help` imports none of the modules.
COMMANDS = {
    "setup": ("setup", "Choose a model for the built-in agent."),
    "start": ("daemon", "Start the instance, and return once it answers."),
    "stop": ("daemon", "Let running turns finish, then stop."),
    "restart": ("daemon", "Stop, then start with the running flags and any given."),
    "reload": ("daemon", "Swap in a new config, backend or senpid; clients stay connected."),
    "reexec": ("daemon", "Replace the supervisor with the installed senpid; turns go on."),
    "sleep": ("daemon", "Stop the backend until the next request, unless it has work."),
    "wake": ("daemon", "Start a sleeping or failed backend."),
    "status": ("status", "Say whether the instance works."),
    "list": ("status", "List every instance."),
    "logs": ("details", "Print the log of the supervisor and its backend."),
    "url": ("details", "Print the address to give a client."),
    "token": ("details", "Show or replace the token that ws:// clients need."),
    "config": ("details", "Show the settings in force."),
    "ask": ("ask", "Run one turn, and stream the answer or leave it running."),
    "top": ("top", "Show every instance's threads live, and answer them."),
    "threads": ("threads", "List threads and their states, the latest first."),
    "show": ("threads", "Print a thread's messages, commands, diffs and errors."),
    "wait": ("wait", "Wait for threads to end their work, and print their answers."),
    "interrupt": ("threads", "End a thread's running turn."),
    "approvals": ("approvals", "List all that waits for a person, in full."),
    "approve": ("approvals", "Allow what a request asks for."),
    "deny": ("approvals", "Refuse a request, and let its turn go on."),
    "answer": ("approvals", "Answer a question of the agent or of an MCP server."),
    "events": ("wait", "Print a JSON line whenever a turn ends or needs you."),
    "call": ("call", "Send one request, and print its result as JSON."),
    "stdio": ("clients", "Bridge JSON lines on stdin and stdout to the instance."),
    "attach": ("clients", "Make plain `codex` use this instance, until `detach`."),
    "detach": ("clients", "Undo `attach`."),
    "service": ("service", "Make the instance part of your login, with systemd or launchd."),
    "remove": ("service", "Stop the instance, and undo its service and attachment."),
    "doctor": ("doctor", "Check the set-up, with a fix for each finding."),
    "completion": ("completion", "Print the script that completes commands in a shell."),
    "app-server": ("serve", "Run the built-in app-server by itself, with no supervisor."),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"senpid_cli.{COMMANDS[cmd_name][0]}")
        return next(item for item in vars(module).values() if isinstance(item, click.Command) and item.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="senpid", message="%(prog)s %(version)s")
def senpid() -> None:
    """One always-there app-server for all your coding-agent clients.

    \b
    Examples:
      senpid start                      run the built-in agent
      senpid ask "explain this project"
      senpid start --backend codex      or run Codex, and attach to it:
      codex --remote "$(senpid url)"
    """


def main() -> None:
    run(senpid)


def run(program: click.Command, words: list[str] | None = None, name: str | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model writes characters that a locale may lack
    try:
        program(words, prog_name=name or program.name)
    except SystemExit as leaving:
        # Tearing the interpreter down takes a tenth of a `status`, and nothing depends on it.
        for stream in filter(None, (sys.stdout, sys.stderr)):  # a closed one is None
            with suppress(OSError):
                stream.flush()
        if isinstance(leaving.code, int) and threading.active_count() == 1:
            os._exit(leaving.code)
        raise
