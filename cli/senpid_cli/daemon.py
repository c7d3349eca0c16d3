"""The commands that start, stop and swap a daemon."""

import functools
from collections.abc import Callable
from typing import Any

import click

from senpid.errors import SenpidError
from senpid.instance.durations import NEVER, parse_duration
from senpid.instance.flags import Flags, anchor_paths
from senpid.instance.paths import Instance
from senpid.instance.status import instance_status
from senpid.manage import instances
from senpid.manage.control import Refused
from senpid_cli.common import command, fail, json_option, note
from senpid_cli.status import show_status

Callback = Callable[..., Any]
_SETTING_OPTIONS = (
    click.option(
        "--backend",
        metavar="KIND",
        help="builtin, codex, claude, opencode, acp, senpi or command [default: the last one].",
    ),
    click.option("--listen", metavar="URL", multiple=True, help="Also listen on ws://IP:PORT or unix:///PATH."),
    click.option("--ws-auth", metavar="FILE|off", help="The token file for ws:// [default: the instance's own]."),
    click.option("--idle-timeout", metavar="T|never", help="Stop an idle backend after this [default: 10m]."),
    click.option(
        "--thread-idle-timeout", metavar="T|never", help="Unload an idle thread after this [default: the same]."
    ),
    click.option("--hang-timeout", metavar="T", help="Replace a silent backend after this [default: 60s]."),
    click.option("--start-timeout", metavar="T", help="Give the backend this long to answer [default: 120s]."),
    click.argument("command", nargs=-1, metavar="[-- COMMAND...]"),
)
_SETTINGS = (
    "backend",
    "listen",
    "ws_auth",
    "idle_timeout",
    "thread_idle_timeout",
    "hang_timeout",
    "start_timeout",
    "command",
)


def setting_options(callback: Callback) -> Callback:
    """Add the flags that are settings, and pass those that were given as `flags`."""

    @functools.wraps(callback)
    def with_flags(**params: Any) -> None:
        given = {key: value for key in _SETTINGS if (value := params.pop(key)) not in (None, ())}
        flags = {key: list(value) if isinstance(value, tuple) else value for key, value in given.items()}
        callback(flags=anchor_paths(flags), **params)

    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(_SETTING_OPTIONS), with_flags)


def stop_options(callback: Callback) -> Callback:
    timeout = click.option("--timeout", metavar="T", default="never", help="Interrupt turns that run longer.")
    return timeout(click.option("--now", is_flag=True, help="Interrupt running turns at once.")(callback))


def seconds(timeout: str) -> float | None:
    parsed = parse_duration(timeout, "--timeout", allow_zero=True)
    return None if parsed == NEVER else parsed


def _show_start(instance: Instance, as_json: bool, starting: Callable[[], dict[str, Any]]) -> None:
    try:
        show_status(instance, starting(), as_json)
    except Refused as refusal:
        word = "running-unmanaged" if refusal.kind == "address-taken" else "error"
        raise fail(refusal, as_json, **instance_status(instance, word)) from None


@command()
@setting_options
@click.option("--foreground", is_flag=True, help="Stay attached and log to stderr, as in a container.")
@json_option
def start(instance: Instance, flags: Flags, foreground: bool, as_json: bool) -> None:
    """Start the instance, and return once it answers.

    \b
    Examples:
      senpid start
      senpid start --backend codex --listen ws://127.0.0.1:18800
      senpid start -n mine -- my-server --listen 'unix://{socket}'
    """
    if foreground:
        instances.start_in_foreground(instance, flags)
    _show_start(instance, as_json, lambda: instances.start(instance, flags, note))


@command()
@stop_options
@json_option
def stop(instance: Instance, timeout: str, now: bool, as_json: bool) -> None:
    """Let running turns finish, then stop. Ctrl-C calls it off.

    \b
    Examples:
      senpid stop
      senpid stop --timeout 2m
    """
    try:
        stopped = instances.stop(instance, note, timeout=seconds(timeout), now=now)
    except KeyboardInterrupt:
        raise SenpidError("the stop was called off", f"see {instance.command('status')}") from None
    show_status(instance, stopped, as_json, hints=False)


@command()
@setting_options
@stop_options
@json_option
def restart(instance: Instance, flags: Flags, timeout: str, now: bool, as_json: bool) -> None:
    """Stop, then start with the running flags and any given.

    This drops clients; `reload` does not.

    \b
    Example:
      senpid restart --idle-timeout 1h
    """
    _show_start(instance, as_json, lambda: instances.restart(instance, flags, note, timeout=seconds(timeout), now=now))


@command()
@click.option("--timeout", metavar="T", default="60s", show_default=True, help="Stop waiting; the swap stays pending.")
@click.option("--now", is_flag=True, help="Interrupt running turns, and swap at once.")
@json_option
def reload(instance: Instance, timeout: str, now: bool, as_json: bool) -> None:
    """Swap in a new config, backend or senpid; clients stay connected.

    \b
    Examples:
      npm install -g @openai/codex && senpid reload
      pipx upgrade senpid && senpid reload
    """
    show_status(instance, instances.reload(instance, note, timeout=seconds(timeout), now=now), as_json)


@command()
@json_option
def reexec(instance: Instance, as_json: bool) -> None:
    """Replace the supervisor with the installed senpid; turns go on.

    The backend and the settings stay as they are.

    \b
    Example:
      pipx upgrade senpid && senpid reexec
    """
    show_status(instance, instances.reexec(instance, note), as_json)


@command()
@json_option
def sleep(instance: Instance, as_json: bool) -> None:
    """Stop the backend until the next request, unless it has work.

    \b
    Example:
      senpid sleep
    """
    show_status(instance, instances.send_command(instance, "sleep", note), as_json)


@command()
@json_option
def wake(instance: Instance, as_json: bool) -> None:
    """Start a sleeping or failed backend.

    \b
    Example:
      senpid wake
    """
    show_status(instance, instances.send_command(instance, "wake", note), as_json)
