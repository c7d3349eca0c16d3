"""The commands that print one thing about an instance."""

import json

import click

from senpid.instance.paths import Instance
from senpid.manage import instances
from senpid.manage.status import service_of
from senpid_cli.common import InstanceCommand, command, json_option, note, print_json, say


def _show(as_json: bool, key: str, value: object) -> None:
    if as_json:
        print_json({key: str(value)})
    else:
        say(value)


@command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines.")
@click.option("--lines", type=click.IntRange(0), default=200, show_default=True, help="How many to begin with.")
def logs(instance: Instance, follow: bool, lines: int) -> None:
    """Print the log of the supervisor and its backend.

    \b
    Example:
      senpid logs -f --lines 20
    """
    from senpid.manage.logs import read_log

    # A supervisor that cannot read its config has no log to say so in.
    if (manager := service_of(instance)) and (failure := manager.state().failure):
        note(f"{manager.kind} could not start it: {failure}")
    try:
        for line in read_log(instance, lines, follow=follow):
            say(line.rstrip("\n"))
    except KeyboardInterrupt:
        return


@command()
@click.option("--tcp", is_flag=True, help="The ws:// address, which needs the token.")
@json_option
def url(instance: Instance, tcp: bool, as_json: bool) -> None:
    """Print the address to give a client.

    \b
    Example:
      codex --remote "$(senpid url)"
    """
    _show(as_json, "url", instances.url(instance, tcp=tcp))


@click.group()
def token() -> None:
    """Show or replace the token that ws:// clients need.

    \b
    Example:
      TOKEN=$(senpid token show) codex --remote "$(senpid url --tcp)" --remote-auth-token-env TOKEN
    """


@token.command("show", cls=InstanceCommand)
@json_option
def show_token(instance: Instance, as_json: bool) -> None:
    """Print the token."""
    from senpid.instance.token import read_token

    _show(as_json, "token", read_token(instances.token_file(instance)))


@token.command("path", cls=InstanceCommand)
@json_option
def token_path(instance: Instance, as_json: bool) -> None:
    """Print the path of the token's file."""
    _show(as_json, "token_file", instances.token_file(instance))


@token.command("rotate", cls=InstanceCommand)
@json_option
def rotate_token(instance: Instance, as_json: bool) -> None:
    """Replace the token, and drop the connections that used the old one."""
    path = instances.rotate_token(instance)
    if as_json:
        print_json({"status": "rotated", "token_file": str(path)})
    note(f"The token has changed; {instance.command('token show')} prints it.")


@click.group()
def config() -> None:
    """Show the settings in force.

    \b
    Example:
      senpid config show
    """


@config.command("show", cls=InstanceCommand)
@json_option
def show_config(instance: Instance, as_json: bool) -> None:
    """Print each setting with its source, and every path in use."""
    described = instances.describe_config(instance)
    if as_json:
        print_json(described)
        return
    for key, setting in described["settings"].items():
        value = "(not set)" if setting["value"] is None else json.dumps(setting["value"], ensure_ascii=False)
        say(f"{key:<29} {value}  # {setting['source']}")
    say("")
    for name, path in described["paths"].items():
        say(f"{name:<29} {path or '(none)'}")
