"""A second Codex on an instance's CODEX_HOME, as when a person runs `codex` without senpid."""

import contextlib
import subprocess

from senpid.instance.address import UnixAddress, is_served
from tests.support.codex import CODEX
from tests.support.peer import Peer
from tests.support.waiting import until


@contextlib.asynccontextmanager
async def plain_codex(daemon):
    socket = daemon.folder / "plain.sock"
    command = [CODEX, "app-server", "--listen", f"unix://{socket}"]
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=daemon.env, cwd=daemon.project, **quiet) as process:
        try:
            await until(lambda: is_served(UnixAddress(socket)))
            async with Peer(f"unix://{socket}") as peer:
                yield peer
        finally:
            process.terminate()


def edit_codex_config(daemon, old="", new=""):
    """With no `old`, `new` goes at the top, outside any table."""
    path = daemon.folder / "codex" / "config.toml"
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
