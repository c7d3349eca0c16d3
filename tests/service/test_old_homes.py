"""Homes that 0.1.0 wrote work as they are. `saved_homes.py` has how they were made."""

import gzip
import json

import pytest

from tests.service import saved_homes
from tests.support.codex import make_codex_home
from tests.support.pages import ROOT
from tests.support.peer import Peer
from tests.support.plain_codex import plain_codex
from tests.support.systemd import needs_systemd

pytestmark = pytest.mark.anyio
STORE = ROOT / "tests/server/store-0.1.0"


def faults_of(user):
    return user.findings().keys() - {"lingering"}


@needs_systemd
async def test_the_built_in_agent_attached_and_under_systemd(login, model):
    login.env |= make_codex_home(login.folder / "codex", model.port)
    saved_homes.restore(login, "0.1.0", "systemd")
    login.instance.store_file.write_bytes(gzip.decompress((STORE / "threads.sqlite.gz").read_bytes()))
    login.instance.store_file.chmod(0o600)
    files = [login.instance.config_file, login.instance.token_file, *login.units.glob("senpid.s*")]
    before = [path.read_bytes() for path in files]
    codex_socket = login.folder / "codex/app-server-control/app-server-control.sock"

    async def log_in_and_list_as_codex():
        login.systemctl("stop", "senpid.service", "senpid.socket")
        login.systemctl("start", "senpid.socket")
        async with Peer(f"unix://{codex_socket}") as peer:
            return {thread["name"] for thread in (await peer.call("thread/list", {}))["data"]}

    login.systemctl("daemon-reload")
    names = json.loads((STORE / "turns.json").read_text()).keys()
    assert await log_in_and_list_as_codex() == names
    assert await log_in_and_list_as_codex() == names
    assert "run echo two" in login.json("ask", "--thread", "with calls", "recall")["text"]
    assert model.headers[-1]["authorization"] == "Bearer from-the-env-file"
    assert login.json("restart")["idle_timeout"] == "45m" and not faults_of(login)
    assert await log_in_and_list_as_codex() == names
    assert [path.read_bytes() for path in files] == before
    login.run("remove")
    assert login.unit_files() == [] and not codex_socket.parent.exists()


async def test_codex_with_a_narrowed_thread_under_launchd(mac, model):
    """Codex's own files are not saved, so plain Codex makes the thread. Its config gives that full access."""
    async with plain_codex(mac.use("codex", model)) as peer:
        thread = await peer.start_thread(cwd=str(mac.project))
        await peer.turn(thread, "say hello")
    saved_homes.restore(mac, "0.1.0", "launchd", THREAD=thread)
    plist = mac.plist.read_bytes()

    started = mac.start()
    assert started["backend"]["kind"] == "codex" and mac.plist.read_bytes() == plist and not faults_of(mac)
    async with Peer(started["listen"], token=saved_homes.TOKEN) as peer:
        await peer.call("thread/resume", {"threadId": thread})
        assert "is-teal" in await peer.turn(thread, f"run touch inside {mac.folder}/outside; echo is-$COLOUR")
    assert (mac.project / "inside").exists() and not (mac.folder / "outside").exists()
