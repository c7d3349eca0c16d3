"""The commands that let other programs use an instance."""

from senpid.instance.paths import Instance
from senpid.manage import instances
from senpid.manage.status import service_of
from senpid_cli.common import command, config_option, json_option, note, print_json, say


def serve_stdio(instance: Instance, assignments: tuple[str, ...]) -> None:
    from senpid.bridge import bridge
    from senpid.jobs.config_flags import parse_overrides

    bridge(instance, parse_overrides(assignments), note)


@command()
@config_option
def stdio(instance: Instance, assignments: tuple[str, ...]) -> None:
    """Bridge JSON lines on stdin and stdout to the instance.

    Starts the instance if it is not running. When stdin ends, the replies still owed are delivered.

    \b
    Examples:
      senpid stdio -c sandbox_mode=read-only
      ssh HOST senpid stdio
    """
    serve_stdio(instance, assignments)


@command()
@json_option
def attach(instance: Instance, as_json: bool) -> None:
    """Make plain `codex` use this instance, until `detach`.

    \b
    Example:
      senpid attach && codex
    """
    link = instances.attach(instance, note)
    if as_json:
        print_json({"status": "attached", "name": instance.name, "link": str(link)})
    else:
        say(f"codex now uses senpid {instance.name}, through {link}")
    if service_of(instance) is None:
        note(f"hint: {instance.command('service install')} brings the instance back after a reboot")


@command()
@json_option
def detach(instance: Instance, as_json: bool) -> None:
    """Undo `attach`.

    \b
    Example:
      senpid detach
    """
    link = instances.detach(instance)
    if as_json:
        print_json(
            {"status": "detached" if link else "not-attached", "name": instance.name, "link": link and str(link)}
        )
    else:
        say(f"codex {'no longer uses' if link else 'was not attached to'} senpid {instance.name}")
