"""Real server processes, and clients that check every frame against Codex's schema."""

import asyncio
import contextlib
import os
import sqlite3
import subprocess
import sys

import pytest

from tests.support import mcp_server, schema
from tests.support.peer import Peer
from tests.support.waiting import DEADLINE

SERVER = [sys.executable, "-m", "senpid.server"]
MCP_SERVER = f'[mcp_servers.t]\ncommand = "{sys.executable}"\nargs = ["-I", "{mcp_server.__file__}"]\nrequired = true\n'


class CheckedPeer(Peer):
    async def refused(self, method, params=None):
        """The error that a request must end in."""
        reply = await self.reply(await self.request(method, params))
        assert "error" in reply, reply
        return reply["error"]

    async def settled(self):
        """The frames so far, after a round trip, so that none is still on its way."""
        await self.call("thread/loaded/list")
        return self.frames[:-1]

    async def order(self, since=0):
        """What came from `since` on: a method, or "reply"."""
        return [frame.get("method", "reply") for frame in (await self.settled())[since:]]

    async def history(self, thread):
        read = await self.call("thread/read", {"threadId": thread, "includeTurns": True})
        return read["thread"]["turns"]


class Server:
    def __init__(self, site, process, url):
        self.site, self.process, self.url = site, process, url

    async def connect(self, **options):
        peer = await self.site.stack.enter_async_context(CheckedPeer(self.url, **options))
        self.site.peers.append(peer)
        return peer

    async def kill(self):
        self.process.kill()
        await self.process.wait()


class Site:
    """One SENPID_HOME with a project folder beside it, and the servers that run there."""

    def __init__(self, folder, model, stack):
        self.folder, self.model, self.stack = folder, model, stack
        self.home, self.project = folder / "senpid", folder / "project"
        self.home.mkdir(mode=0o700)
        self.project.mkdir()
        self.store = self.home / "instances/default/threads.sqlite"
        self.env = os.environ | {"SENPID_HOME": str(self.home)}
        self.peers, self.processes = [], []
        self.configure()

    def configure(self, extra="", api="responses"):
        text = f'[model]\nname = "mock-model"\nbase_url = "{self.model.base_url}"\napi = "{api}"\n'
        (self.home / "config.toml").write_text(text + extra)

    def query(self, statement):
        with contextlib.closing(sqlite3.connect(self.store)) as link:
            return link.execute(statement).fetchall()

    async def spawn(self, *arguments, **env):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            *SERVER, *arguments, cwd=self.project, env=self.env | env, **pipes
        )
        self.processes.append(process)
        return process

    async def start(self, *arguments, **env):
        arguments = arguments or ("--listen", f"unix://{self.folder}/{len(self.processes)}.sock")
        process = await self.spawn(*arguments, **env)
        line = (await asyncio.wait_for(process.stderr.readline(), DEADLINE)).decode()
        assert "listening on" in line, line + (await process.stderr.read()).decode()
        return Server(self, process, line.split()[-1])

    async def fails_to_start(self, *arguments):
        process = await self.spawn(*arguments)
        output, errors = await asyncio.wait_for(process.communicate(b""), DEADLINE)
        assert process.returncode != 0
        assert output == b""
        assert errors.count(b"\n") == 1, errors
        return errors.decode()

    async def finish(self):
        for process in self.processes:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    process.terminate()
            _, errors = await asyncio.wait_for(process.communicate(), DEADLINE)
            assert b"Traceback" not in errors, errors.decode()
        for peer in self.peers:
            schema.check_peer(peer)


@pytest.fixture
async def site(scratch, model):
    async with contextlib.AsyncExitStack() as stack:
        site = Site(scratch, model, stack)
        yield site
        await site.finish()


@pytest.fixture
async def server(site):
    return await site.start()


@pytest.fixture
async def peer(server):
    return await server.connect()
