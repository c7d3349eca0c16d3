"""What every command shares: `-n`, `--json`, and how results, progress and errors are printed."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from senpid.errors import EXIT_USAGE, SenpidError, describe
from senpid.instance.paths import DEFAULT_NAME, Instance

EXIT_INTERRUPTED = 130


def safe(text: object) -> str:
    """Outside text, made harmless to a terminal."""
    shown = str(text)
    if shown.isprintable():
        return shown
    from senpid.instance.text import printable

    return printable(shown)


def styled(text: str, colour: str) -> str:
    """click drops the colour again where the stream is no terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=colour, bold=True)


def check_stdout() -> None:
    if sys.stdout is None:
        raise SenpidError("stdout is closed", "to discard the output, send it to /dev/null")


def write(text: str) -> None:
    """To stdout, as it is and at once. A reader that has gone stays a BrokenPipeError, which ends a command quietly."""
    check_stdout()
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SenpidError(f"cannot write to stdout: {describe(error)}") from None


def say(text: object) -> None:
    write(f"{safe(text)}\n")


def note(text: object) -> None:
    click.echo(safe(text), err=True)


def print_json(value: object) -> None:
    write(f"{json.dumps(value, indent=2)}\n")


def fail(error: SenpidError, as_json: bool, /, **members: object) -> "click.exceptions.Exit":
    if as_json:
        with suppress(SenpidError, OSError):  # stdout may be what failed
            print_json({"status": "error", "message": error.message, "hint": error.hint, **members})
    click.echo(f"{styled('error:', 'red')} {safe(error.message)}", err=True)
    if error.hint:
        click.echo(f"{styled('hint:', 'cyan')} {safe(error.hint)}", err=True)
    return click.exceptions.Exit(error.exit_code)


def outcome_error(outcome: dict[str, Any]) -> SenpidError | None:
    """None if the turn has completed, or has been left to run."""
    if outcome["status"] in ("completed", "started"):
        return None
    error = SenpidError(outcome["message"] or f"the turn was {outcome['status']}")
    if outcome["status"] == "interrupted":
        error.exit_code = EXIT_INTERRUPTED
    return error


def _names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [each.name for each in Instance.locate(DEFAULT_NAME).siblings() if each.name.startswith(typed)]


class InstanceCommand(click.Command):
    """Takes `-n NAME`, passes `instance`, and turns every failure into a message."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        described = "The instance [default: SENPID_INSTANCE, or default]."
        self.params.append(click.Option(["-n", "--name"], metavar="NAME", help=described, shell_complete=_names))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args and any(param.name == "as_json" for param in self.params)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as mistake:
            error = SenpidError(mistake.format_message(), f"see `{ctx.command_path} --help`")
            error.exit_code = EXIT_USAGE
            raise fail(error, as_json) from None

    def invoke(self, ctx: click.Context) -> None:
        as_json = bool(ctx.params.get("as_json"))
        try:
            ctx.params["instance"] = Instance.locate(ctx.params.pop("name"))
            super().invoke(ctx)
            return
        except (click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except SenpidError as error:
            failure = error
        except KeyboardInterrupt:
            failure = SenpidError("interrupted")
            failure.exit_code = EXIT_INTERRUPTED
        except OSError as error:
            failure = SenpidError(describe(error))
        except Exception as error:
            if os.environ.get("SENPID_DEBUG"):
                raise
            failure = SenpidError(f"senpid has a bug: {error!r}", "SENPID_DEBUG=1 shows where; please report it")
        raise fail(failure, as_json)


def command(name: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], InstanceCommand]:
    return click.command(name, cls=InstanceCommand, **options)


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value, on failure too.")
config_option = click.option(
    "-c", "--config", "assignments", metavar="KEY=VALUE", multiple=True, help="A Codex setting for its threads."
)


def feature_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for flag, value in (("--disable", "false"), ("--enable", "true")):
        described = f"The same as -c features.FEATURE={value}."
        function = click.option(flag, metavar="FEATURE", multiple=True, help=described)(function)
    return function
