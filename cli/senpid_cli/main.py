"""The root command. Each command's module is imported only when it is run."""

import os
import sys
import threading
from contextlib import suppress
from importlib import import_module

import click

from senpid import __version__

COMMANDS = {
    "start": "daemon",
    "stop": "daemon",
    "restart": "daemon",
    "reload": "daemon",
    "sleep": "daemon",
    "wake": "daemon",
    "status": "status",
    "list": "status",
    "logs": "details",
    "url": "details",
    "token": "details",
    "config": "details",
    "ask": "talk",
    "threads": "talk",
    "interrupt": "talk",
    "call": "talk",
    "stdio": "clients",
    "attach": "clients",
    "detach": "clients",
    "service": "service",
    "remove": "service",
    "doctor": "doctor",
    "completion": "completion",
    "app-server": "serve",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"senpid_cli.{COMMANDS[cmd_name]}")
        return next(item for item in vars(module).values() if isinstance(item, click.Command) and item.name == cmd_name)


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


def run(program: click.Command) -> None:
    try:
        program(prog_name=program.name)
    except SystemExit as leaving:
        # Tearing the interpreter down takes a tenth of a `status`, and nothing depends on it.
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        if isinstance(leaving.code, int) and threading.active_count() == 1:
            os._exit(leaving.code)
        raise
