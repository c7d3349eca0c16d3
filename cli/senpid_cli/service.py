"""`service` and `remove`."""

import os

import click

from senpid.errors import SenpidError
from senpid.instance.flags import Flags
from senpid.instance.paths import Instance
from senpid.manage import removal, services
from senpid.service.choice import MANAGERS
from senpid_cli.common import InstanceCommand, command, json_option, note, print_json, say
from senpid_cli.daemon import seconds, setting_options, stop_options
from senpid_cli.status import show_status

manager_option = click.option("--manager", type=click.Choice(list(MANAGERS)), help="[default: this system's]")


@click.group()
def service() -> None:
    """Make the instance part of your login, with systemd or launchd.

    \b
    Examples:
      senpid service install --backend codex
      senpid service show --manager launchd
      senpid service uninstall
    """


@service.command(cls=InstanceCommand)
@setting_options
@manager_option
@json_option
def install(instance: Instance, flags: Flags, manager: str | None, as_json: bool) -> None:
    """Write, enable and start the service; return once it answers.

    It takes over from a running daemon, with that daemon's flags and any given, and records this shell's PATH.
    """
    found = services.install(instance, manager, flags, note)
    show_status(instance, found, as_json)
    if not as_json:
        for path in found["service"]["files"]:
            say(f"  {found['service']['manager']:<9}{path}")
    for warning in found["warnings"]:
        note(f"warning: {warning['message']}\nhint: {warning['hint']}")


@service.command(cls=InstanceCommand)
@stop_options
@manager_option
@json_option
def uninstall(instance: Instance, timeout: str, now: bool, manager: str | None, as_json: bool) -> None:
    """Stop the service and delete its files; keep threads and config."""
    outcome = services.uninstall(instance, note, kind=manager, timeout=seconds(timeout), now=now)
    if as_json:
        print_json(outcome)
    elif outcome["service"]:
        say(f"senpid {instance.name} is stopped, and its {outcome['service']['manager']} service is uninstalled")
    else:
        say(f"senpid {instance.name} has no {manager + ' ' if manager else ''}service")


@service.command(cls=InstanceCommand)
@setting_options
@manager_option
@click.option("--portable", is_flag=True, help="Files for any user, as a package would ship them.")
@json_option
def show(instance: Instance, flags: Flags, manager: str | None, portable: bool, as_json: bool) -> None:
    """Print the files that `install` would write."""
    files = services.show(instance, manager, flags, portable=portable)
    if as_json:
        print_json({"files": [{"path": str(path), "content": text} for path, text in files.items()]})
        return
    for path, text in files.items():
        (say if len(files) > 1 else note)(f"# {path}")  # a single file can be redirected as it is
        click.echo(text, nl=len(files) > 1)


@service.command("run", cls=InstanceCommand)
def run_service(instance: Instance) -> None:
    """Be the service's process. Portable files run this."""
    services.become_service(instance)


@command()
@click.option("--purge", is_flag=True, help="Also delete its threads, token and logs.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@stop_options
@json_option
def remove(instance: Instance, purge: bool, yes: bool, timeout: str, now: bool, as_json: bool) -> None:
    """Stop the instance, and undo its service and attachment.

    \b
    Example:
      senpid remove -n experiment --purge
    """
    limit = seconds(timeout)
    if purge and not yes and removal.exists(instance):
        if not os.isatty(0):
            raise SenpidError("--purge deletes threads, and there is no terminal to ask", "add --yes")
        if not click.confirm(f"Delete the threads, token and logs of instance {instance.name}?", err=True):
            raise SenpidError("nothing was removed")
    outcome = removal.remove(instance, note, purge=purge, timeout=limit, now=now)
    if as_json:
        print_json(outcome)
    elif outcome["status"] == "not-found":
        say(f"there is no instance {instance.name}")
    else:
        say(f"senpid {instance.name} is removed; its threads, token and logs are {'deleted' if purge else 'kept'}")
