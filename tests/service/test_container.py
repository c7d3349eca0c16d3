"""`start --foreground` as PID 1."""

import asyncio
import json
import os
import shutil
import signal
import subprocess

import psutil
import pytest

from senpid.manage.control import Unreachable
from tests.support.daemon import STAND_IN, command_line
from tests.support.pages import examples
from tests.support.terminal import can_isolate_network
from tests.support.waiting import until

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(not (os.geteuid() == 0 and shutil.which("ip") and can_isolate_network()), reason="needs root"),
]
CONTAINER = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


class Container:
    def __init__(self, user, script, *namespaces):
        self._user, self._argv = user, [*CONTAINER, *namespaces, "sh", "-ec", script]

    async def __aenter__(self):
        self._process = subprocess.Popen(self._argv, env=self._user.env, stderr=subprocess.PIPE, text=True)
        await until(self._is_up)
        [self.init] = psutil.Process(self._process.pid).children()
        return self

    async def __aexit__(self, *exc_info):
        self._process.kill()
        self._process.communicate()

    def _is_up(self):
        try:
            return self._user.status()["pid"] == 1 and "ready on" in self._user.log()
        except Unreachable:
            return False

    async def exit(self):
        _, stderr = await asyncio.to_thread(self._process.communicate, timeout=60)
        return self._process.returncode, stderr

    def get(self, path):
        request = (
            f"exec 3<>/dev/tcp/127.0.0.1/18800; printf 'GET {path} HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n' >&3; cat <&3"
        )
        argv = ["nsenter", f"--target={self.init.pid}", "--net", "bash", "-c", request]
        return int(subprocess.check_output(argv).split()[1])


async def test_it_reaps_orphans_logs_to_stderr_and_drains_on_sigterm(user, model):
    async with Container(user, "exec senpid start --foreground") as container, user.peer() as peer:
        before = set(container.init.children())
        subprocess.run(["nsenter", f"--target={container.init.pid}", "--pid", "sh", "-c", "sleep 100 &"], check=True)
        [orphan] = set(container.init.children()) - before
        orphan.kill()
        await until(lambda: not psutil.pid_exists(orphan.pid))  # a zombie would still have its pid

        turn = await peer.start_turn(await peer.start_thread(), "hold on")
        await peer.event("item/agentMessage/delta")
        assert json.loads((await user.arun("reexec", "--json")).stdout)["pid"] == 1
        container.init.send_signal(signal.SIGTERM)
        await until(lambda: user.status()["stopping"])
        model.release("on")
        assert (await peer.ending(turn))["status"] == "completed"
        code, stderr = await container.exit()
        assert code == 0 and "starting as pid 1" in stderr and "taken over" in stderr and "got SIGTERM" in stderr


async def test_readyz_fails_while_the_backend_has_failed(user, scratch):
    broken = scratch / "broken"
    user.configure(f"[instances.default]\ncommand = {[*STAND_IN, f'exit-if={broken}']}\n")
    [start] = examples("services.md")["Containers"]
    async with Container(user, f"ip link set lo up; {start}", "--net") as container:
        assert container.get("/readyz") == 200
        broken.touch()
        next(child for child in container.init.children() if STAND_IN[1] in command_line(child)).kill()
        await until(lambda: user.state() == "failed", 90)
        assert (container.get("/readyz"), container.get("/healthz")) == (503, 200)
        broken.unlink()
        await user.arun("wake")
        assert container.get("/readyz") == 200
        container.init.terminate()
        assert (await container.exit())[0] == 0
