"""`app-server`."""

import click

from senpid.instance.paths import Instance
from senpid_cli.common import command


@command("app-server")
@click.option("--listen", metavar="URL", default="stdio://", show_default=True, help="Or unix:///PATH, ws://IP:PORT.")
@click.option("--ws-auth", metavar="FILE|off", help="The token file for ws:// [default: the instance's own].")
def app_server(instance: Instance, listen: str, ws_auth: str | None) -> None:
    """Run the built-in app-server by itself, with no supervisor.

    \b
    Example:
      senpid app-server --listen ws://127.0.0.1:18800
    """
    from senpid.server.main import run

    run(instance, listen, ws_auth)
