"""`senpid-codex`: `senpid stdio`, for tools that take only a path to Codex."""

import click

from senpid import __version__
from senpid.errors import UsageError
from senpid.instance.paths import Instance
from senpid_cli.clients import serve_stdio
from senpid_cli.common import command, config_option, note, say
from senpid_cli.main import run


@command("senpid-codex", context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("words", nargs=-1, metavar="app-server")
@config_option
@click.option("--enable", metavar="FEATURE", multiple=True, help="The same as -c features.FEATURE=true.")
@click.option("--disable", metavar="FEATURE", multiple=True, help="The same as -c features.FEATURE=false.")
@click.option("--listen", type=click.Choice(["stdio://"]), expose_value=False, help="The only transport.")
@click.option("--stdio", is_flag=True, expose_value=False, help="The same.")
@click.option("--analytics-default-enabled", "analytics", is_flag=True, help="Declined, with a note on stderr.")
@click.option("-V", "--version", is_flag=True, help="Print the Codex release whose protocol this speaks.")
def senpid_codex(
    instance: Instance,
    words: tuple[str, ...],
    assignments: tuple[str, ...],
    enable: tuple[str, ...],
    disable: tuple[str, ...],
    analytics: bool,
    version: bool,
) -> None:
    """Take the command line of `codex app-server`, and connect to a senpid instance instead.

    \b
    Example:
      senpid-codex --config model=o3 app-server --listen stdio://
    """
    if version:
        from senpid.server.methods.account import PROTOCOL_VERSION

        say(f"codex-cli {PROTOCOL_VERSION} (senpid {__version__})")
        return
    if words != ("app-server",):
        raise UsageError("senpid-codex stands in for `codex app-server` only", "run Codex itself for anything else")
    if analytics:
        note("--analytics-default-enabled is not applied: the shared server's own config decides")
    features = [f"features.{name}=true" for name in enable] + [f"features.{name}=false" for name in disable]
    serve_stdio(instance, (*assignments, *features))


def main() -> None:
    run(senpid_codex)
