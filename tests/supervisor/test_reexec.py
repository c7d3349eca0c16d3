"""Replacing the supervisor under its clients."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

import msgspec
import pytest
from websockets.frames import Frame, Opcode

from senpid.protocol.limits import MAX_REQUEST_BYTES, MIB
from senpid.relay import events
from senpid.relay.actions import Send
from senpid.relay.relay import Relay
from senpid.supervisor import snapshot
from tests.faults.reexecs import Run
from tests.support import installs
from tests.support.codex import CODEX
from tests.support.daemon import command_line, is_alive
from tests.support.model import call
from tests.support.own_environment import show_environment
from tests.support.terminal import Terminal, needs_terminal
from tests.support.waiting import until, wait_until

pytestmark = pytest.mark.anyio
SECRET = "planted-77c1e0d4"
ASKING = {"approvalPolicy": "on-request", "sandbox": "read-only"}
APPROVAL = "item/commandExecution/requestApproval"
DEV_SERVER = {
    "codex": call("exec_command", cmd="sleep 6001", yield_time_ms=250),
    "builtin": call("shell", command="sleep 6001", background=True, timeout_ms=250),
}
HELLO = json.dumps({"id": 0, "method": "initialize", "params": {"clientInfo": {"name": "raw", "version": "1"}}})


def dev_server(senpid):
    return next((process for process in senpid.processes() if command_line(process) == ["sleep", "6001"]), None)


@pytest.mark.parametrize("kind", ["codex", "builtin"])
async def test_ten_at_random_moments(senpid, model, kind):
    run = Run(senpid.use(kind, model), seed=1, large_bytes=3_000_000)
    await run.run(10)
    assert run.counts["turns"] and run.counts["reloads"] and run.counts["large messages"]


async def test_approvals_jobs_commands_rights_and_environments_go_on(daemon):
    job = daemon.json("ask", "--detach", "hold job")["thread"]
    show_environment({"HOME": daemon.env["HOME"], "PATH": os.defpath, "FRUIT": SECRET})
    async with daemon.peer() as peer:
        asking, serving = [await peer.start_thread(cwd=str(daemon.project), **ASKING) for _ in range(2)]
        await peer.turn(serving, DEV_SERVER[daemon.kind])
        turn = await peer.start_turn(asking, "escalate echo $((6*7))")
        request, server, before = await peer.event(APPROVAL), dev_server(daemon), daemon.status()
        show_environment({})

        after = json.loads((await daemon.arun("reexec", "--json")).stdout)
        assert (after["pid"], after["backend"]["pid"]) == (before["pid"], before["backend"]["pid"])
        assert (after["reexecs"], after["awake_because"]) == (1, before["awake_because"]) and is_alive(server.pid)
        await peer.answer(request, "accept")
        daemon.model.release("job")
        assert (await peer.ending(turn))["status"] == "completed" and "42" in peer.answer_of(turn)
        await peer.call("thread/backgroundTerminals/clean", {"threadId": serving})
        await until(lambda: not daemon.status()["awake_because"])
        assert "held released" in (await daemon.arun("show", job)).stdout

        assert not [each for each in Path(f"/proc/{after['pid']}/fd").glob("*") if "snapshot" in str(each.resolve())]
        assert not [path for path in daemon.home.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
        for command in ("sleep", "reexec"):
            await daemon.arun(command)
        assert SECRET in await peer.turn(asking, "run echo $FRUIT; touch written")
        assert not (daemon.project / "written").exists()
        await peer.turn(serving, DEV_SERVER[daemon.kind])
    os.kill(after["pid"], signal.SIGKILL)  # the guard has been handed on too
    await until(lambda: not daemon.processes())


class Raw:
    """A client that sends exactly the bytes that it is told to."""

    def __init__(self, senpid, upgrade):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(30)
        self.socket.connect(str(senpid.instance.socket))
        self.send, self.heard = self.socket.sendall, bytearray()
        key = "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13"
        self.head = f"GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: {upgrade}\r\n{key}\r\n\r\n".encode()

    def greet(self, hello):
        self.send(self.head + hello)
        return self.hear(b"userAgent")

    def hear(self, text):
        while text not in self.heard[-2 * MIB :]:
            self.heard += (data := self.socket.recv(MIB))
            assert data, self.heard[-300:]
        return self


def frame(text, opcode=Opcode.TEXT, fin=True):
    return Frame(opcode, text.encode(), fin).serialize(mask=True)


def echo(word):
    return json.dumps({"id": 1, "method": "echo", "params": word})


def test_no_byte_is_lost_wherever_a_client_has_stopped(senpid):
    senpid.start_stand_in()
    hello, whole = frame(HELLO), frame(echo("x" * 300 + "-whole"))
    halves = {cut: Raw(senpid, "websocket").greet(hello) for cut in (1, 3, 7, 40)}
    for cut, client in halves.items():
        client.send(whole[:cut])
    fragmented, stalled, leaving = (Raw(senpid, "websocket").greet(hello) for _ in range(3))
    line, overlong = (Raw(senpid, "jsonl").greet(HELLO.encode() + b"\n") for _ in range(2))
    upgrading, last = Raw(senpid, "websocket"), frame(echo("fragments")[9:], Opcode.CONT)
    fragmented.send(frame(echo("fragments")[:9], fin=False) + last[:8])
    line.send(echo("line").encode()[:9])
    overlong.send(b"x" * (MAX_REQUEST_BYTES + 1))
    overlong.hear(b"at most")
    for client in (stalled, leaving):
        client.send(frame(json.dumps({"id": 1, "method": "flood", "params": {"count": 40, "size": 100_000}})))
    wait_until(lambda: not senpid.status()["awake_because"])
    leaving.send(Frame(Opcode.CLOSE, b"\x03\xe8bye").serialize(mask=True))
    wait_until(lambda: senpid.status()["clients"] == 8)
    upgrading.send(upgrading.head[:20])

    for _ in range(2):
        assert senpid.json("reexec")["clients"] == 8
    upgrading.head = upgrading.head[20:]
    upgrading.greet(hello)
    for cut, client in halves.items():
        client.send(whole[cut:])
        client.hear(b"x-whole")
    fragmented.send(last[8:])
    fragmented.hear(b'"fragments"')
    line.send(echo("line").encode()[9:] + b"\n")
    overlong.send(b"xxx\n" + echo("line").encode() + b"\n")
    assert [client.hear(b'"line"').heard.count(b'"error"') for client in (line, overlong)] == [0, 1]
    for client, ending in ((stalled, b'"count"'), (leaving, b"bye")):
        assert client.hear(ending).heard.count(b'{"text": "' + b"x" * 100_000 + b'"}') == 40


async def test_a_pending_reload_a_running_hook_and_a_signal_in_the_gap_are_seen_through(senpid, model):
    told, gate = senpid.folder / "told", senpid.folder / "gate"
    os.mkfifo(gate)
    config = senpid.use("builtin", model).instance.config_file.read_text()
    config += f"[instances.default]\nnotify = {['sh', '-c', f'cat {gate}; cat > {told}; exit 3']}\n"
    senpid.configure(config)
    found = senpid.start()
    async with senpid.peer() as peer:
        await peer.turn(thread := await peer.start_thread(), "say one")
        turn = await peer.start_turn(thread, "hold on")
        senpid.configure(config.partition("notify")[0] + 'idle_timeout = "7m"\n')
        after = json.loads((await senpid.arun("reexec", "--json")).stdout)
        assert (after["idle_timeout"], after["needs_reload"]) == ("10m", ["the config has changed"])
        assert (await senpid.arun("reload", "--timeout", "0s", check=False)).returncode == 1
        await senpid.arun("reexec")
        gate.write_text("")
        await until(lambda: "status 3" in str(senpid.status()["notify_error"]))
        assert json.loads(told.read_text())["thread"] == thread
        threading.Thread(target=gate.write_text, args=("",), daemon=True).start()
        model.release("on")
        assert (await peer.ending(turn))["status"] == "completed"
        await until(lambda: senpid.status()["idle_timeout"] == "7m" and senpid.state() == "running")

        with senpid.spawn("reexec"):
            await until(lambda: senpid.log().count("replacing the supervisor") == 3)
            os.kill(found["pid"], signal.SIGTERM)
            assert await peer.closed() == 1001
    await until(lambda: "got SIGTERM" in senpid.log() and not senpid.processes())


@pytest.fixture
def installed(senpid, scratch):
    """`installed.cli` runs a senpid that is in a virtualenv of its own."""
    senpid.venv = scratch / "venv"
    senpid.packages = installs.unpack(senpid.venv, installs.build_wheel(scratch, "7.0.0"))

    def cli(*words):
        argv = [senpid.venv / "bin/python", "-m", "senpid_cli", *words]
        return subprocess.run(argv, env=senpid.env, cwd=senpid.project, capture_output=True, text=True)

    senpid.cli = cli
    return senpid


async def test_nothing_changes_if_the_new_code_is_unfit(installed, model):
    senpid = installed.use("builtin", model)
    config = senpid.instance.config_file
    assert senpid.cli("start").returncode == 0
    faults = [
        (senpid.packages / "senpid/relay/idle.py", "from senpid.relay ", "from nowhere ", "nowhere"),
        (senpid.packages / "senpid/supervisor/snapshot.py", "FORMAT = 1", "FORMAT = 22", "of format 22"),
        (senpid.packages / "senpid/relay/state.py", "    kind_name: str", "    new: int\n    kind_name: str", "`new`"),
        (config, "[model]", "[modle]", "modle"),
    ]
    async with senpid.peer() as peer:
        turn = await peer.start_turn(await peer.start_thread(), "hold on")
        for path, old, new, cause in faults:
            path.write_text((before := path.read_text()).replace(old, new, 1))
            done = await asyncio.to_thread(senpid.cli, "reexec" if path == config else "reload")
            assert done.returncode == 1 and "nothing changed" in done.stderr and cause in done.stderr, done.stderr
            path.write_text(before)
        assert senpid.status()["reexecs"] == 0
        os.kill(senpid.status()["pid"], signal.SIGHUP)
        await until(lambda: "taken over" in senpid.log() and senpid.status()["reload_pending"])
        model.release("on")
        assert (await peer.ending(turn))["status"] == "completed"
        await until(lambda: "reloaded" in senpid.log())


@needs_terminal
def test_an_upgrade_and_a_downgrade_under_three_terminal_uis(installed, model, scratch):
    senpid = installed.use("codex", model, f'[projects."{installed.project}"]\ntrust_level = "trusted"\n')
    wheels = {"7.1.0": installs.build_wheel(scratch, "7.1.0"), "7.0.0": next(scratch.glob("*-7.0.0/dist/*.whl"))}
    assert senpid.cli("start").returncode == 0
    argv = [CODEX, "--no-alt-screen", "--remote", senpid.url, "-a", "on-request", "-s", "read-only"]
    streaming, asking, serving = uis = [Terminal(scratch, argv, cwd=senpid.project, env=senpid.env) for _ in range(3)]
    with streaming, asking, serving:
        for ui, script in zip(
            uis, ("hold stream", "escalate echo $((6*7))-approved", DEV_SERVER["codex"]), strict=True
        ):
            ui.wait_for("mock-model")
            ui.submit(script)
        asking.wait_for("Yes, proceed")
        server, before = wait_until(lambda: dev_server(senpid)), senpid.status()
        for version, wheel in wheels.items():
            installs.unpack(senpid.venv, wheel)
            assert "own code has changed" in senpid.cli("status").stderr
            assert senpid.cli("ask", "say between").stdout == "between\n"
            assert "still waiting for a quiet moment" in senpid.cli("reload", "--timeout", "0s").stderr
            now = senpid.status()
            assert (now["version"], now["code_changed"], now["pid"]) == (version, False, before["pid"])
            assert now["backend"]["pid"] == before["backend"]["pid"] and is_alive(server.pid)
        model.release("stream")
        streaming.wait_for("held released")
        asking.press("y")
        asking.wait_for("42-approved", 2)
        serving.submit("/stop")
        wait_until(lambda: "reloaded" in senpid.log())
        assert senpid.status()["clients"] == 3 and not [ui for ui in uis if "exited" in ui.screen().split("\n")[-2:]]


def test_a_supervisor_of_the_first_release_gets_the_advice_to_restart(senpid):
    senpid.instance.socket_folder.mkdir(parents=True)
    with socket.create_server(str(senpid.instance.control_socket), family=socket.AF_UNIX) as control:
        with senpid.spawn("reexec") as command, control.accept()[0] as asker:
            asker.recv(1024)
            asker.sendall(b'{"result": {"status": "running", "version": "0.1.0"}}\n')
            assert "senpid restart" in command.communicate()[1] and command.returncode == 1
        senpid.instance.control_socket.unlink()


def test_a_saved_snapshot_of_format_1_still_works():
    """It was taken of Codex, with one client's approval open and another's turn in mid-stream."""
    stored = json.loads(Path(__file__).with_name("snapshot-1.json").read_bytes())
    saved = snapshot.decode(json.dumps(stored | {"of_a_later_release": 1}).encode())

    def holds(ours, theirs):
        if isinstance(theirs, dict):
            return all(key in ours and holds(ours[key], value) for key, value in theirs.items())
        if isinstance(theirs, list):
            return len(ours) == len(theirs) and all(any(holds(one, other) for one in ours) for other in theirs)
        return ours == theirs

    assert holds(json.loads(msgspec.json.encode(saved)), stored)
    state = saved.backend.relay
    [(client, asked)] = [(client, asked) for client in state.clients.values() for asked in client.asked.values()]
    relay, now = Relay(state), state.active_at
    answer = json.dumps({"id": asked.public_id, "result": {"decision": "accept"}}).encode()
    sent = [action for action in relay.handle(events.Received(client.id, answer), now, 0) if type(action) is Send]
    assert [(action.link, json.loads(action.frame)["id"]) for action in sent] == [(asked.connection, asked.backend_id)]
    assert len(relay.busy_threads(now)) == 2
