"""`senpid-codex`: `senpid stdio` and `senpid ask`, for tools that take only a path to Codex."""

import sys

import click

from senpid import __version__
from senpid.errors import UsageError
from senpid.instance.paths import Instance
from senpid.jobs.config_flags import feature_assignments
from senpid_cli.common import command, config_option, feature_options, note, say
from senpid_cli.main import run


@command("senpid-codex", context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("words", nargs=-1, metavar="app-server")
@config_option
@feature_options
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

    It takes that of `codex exec` too: see `senpid-codex exec --help`.

    \b
    Example:
      senpid-codex --config model=o3 app-server --listen stdio://
    """
    if version:
        from senpid.server.methods.account import PROTOCOL_VERSION

        say(f"codex-cli {PROTOCOL_VERSION} (senpid {__version__})")
        return
    if words != ("app-server",):
        raise UsageError(
            "senpid-codex stands in for `codex app-server` and `codex exec` only", "run Codex itself for anything else"
        )
    if analytics:
        note("--analytics-default-enabled is not applied: the shared server's own config decides")
    from senpid_cli.clients import serve_stdio

    serve_stdio(instance, (*assignments, *feature_assignments(enable, disable)))


def main() -> None:
    words = sys.argv[1:]
    # Codex takes options on both sides of its command.
    if next((word for word in words if word in ("app-server", "exec")), None) == "exec":
        from senpid_cli.codex_exec import codex_exec

        words.remove("exec")
        run(codex_exec, words, "senpid-codex exec")
    else:
        run(senpid_codex)
