"""Commands that go on in the background, and the loopback on which they can be reached."""

import os
import re
import socket
import sys

import pytest

from senpid.agent import commands
from senpid.agent.items import CommandExecution
from senpid.agent.launch import Launch
from senpid.agent.sandbox import confinement, seatbelt
from senpid.agent.sandbox.loopback import Loopback
from senpid.agent.settings import FullAccess, ReadOnly, WorkspaceWrite
from tests.agent.harness import linux_only, running, works
from tests.support.model import call, steps
from tests.support.waiting import until

pytestmark = pytest.mark.anyio

either_way = pytest.mark.parametrize("sandbox", [WorkspaceWrite(), FullAccess()], ids=["confined", "free"])


@pytest.fixture(autouse=True)
def brief_start(monkeypatch):
    monkeypatch.setattr(commands, "START_SECONDS", 0.05)


def fetch(port):
    """Waits for the server, which may still be starting."""
    connect = f"until exec 3<>/dev/tcp/127.0.0.1/{port}; do sleep 0.05; done 2>/dev/null"
    return f"{connect}; printf 'GET /page\\n\\n' >&3; cat <&3"


@linux_only
@pytest.mark.parametrize("how", ["&", "background"])
async def test_one_turn_starts_a_server_gets_a_page_and_stops_it(new_thread, thread, work, model, how):
    (work / "page").write_text("served")
    serve = f"{sys.executable} -m http.server 8123 --bind 127.0.0.1 --directory {work}"
    start = f"run {serve} &" if how == "&" else call("shell", command=serve, background=True)
    connect = "exec 3<>/dev/tcp/127.0.0.1/8123"
    await thread.turn(steps(start, f"run {fetch(8123)}", call("background", stop=True), f"run {connect}"))
    started, page, stopped, refused = thread.results
    assert "still running as background command 1" in started and page == "served"
    assert "GET /page" in stopped and stopped.endswith("[stopped]") and "refused" in refused
    assert not thread.asked and not thread.open and not running(str(work))

    await thread.turn(steps(start, f"run {fetch(8123)}"))
    assert not await works(new_thread(agent=thread.agent), connect)
    assert not await works(thread, f"exec 3<>/dev/tcp/127.0.0.1/{model.port}")


@either_way
async def test_an_interactive_program_gets_a_terminal(new_thread, sandbox):
    thread = new_thread(sandbox=sandbox)
    script = 'trap "echo interrupted; exit 7" INT; read -p "Name: " name </dev/tty; echo "hello $name"; read'
    await thread.turn(call("shell", command=script, background=True))
    await until(lambda: "Name: " in thread.deltas)
    await thread.turn(call("background", id=1, input="you\n", wait_ms=0))
    await until(lambda: "hello you" in "".join(thread.deltas))
    ending = await thread.tool(call("background", input="\x03", wait_ms=30_000))
    assert ending.endswith("interrupted\n\n[exit code 7]") and thread.typed == ["you\n", "\x03"]
    assert [(item.status, item.exit_code) for item in thread.of(CommandExecution)] == [("failed", 7)]
    assert "no background command 1" in await thread.tool(call("background", id=1))


@either_way
async def test_a_command_lingers_for_as_long_as_what_it_started(new_thread, sandbox, work):
    thread = new_thread(sandbox=sandbox)
    descriptors = len(os.listdir("/dev/fd"))
    result = await thread.tool("run (until [ -e go ]; do sleep 0.02; done; echo late) & echo early; exit 3")
    assert re.match(r"early\s+\[exit code 3, and .* still running", result)
    assert "takes no input" in await thread.tool(call("background", input="x"))
    (work / "go").touch()
    await until(lambda: not thread.open)
    assert thread.items[-1].aggregated_output == "early\nlate\n"
    assert await thread.tool(call("background")) == "late\n\n[exit code 3]"
    await thread.session.close()
    assert len(os.listdir("/dev/fd")) <= descriptors + 2  # the two ends of the model's connection


async def test_input_cannot_borrow_rights_that_the_thread_lacks(thread, scratch, work):
    thread.decisions = ["accept", "decline", "decline"]
    await thread.turn(call("shell", command="sh", background=True, sandbox_permissions="require_escalated"))
    assert "declined" in await thread.tool(call("background", input=f"touch {scratch}/outside\n"))
    assert f"touch {scratch}/outside" in thread.asked[-1][0].command
    await thread.turn(call("shell", command="sh", background=True))
    thread.session.settings = type(thread.session.settings)(cwd=str(work), sandbox=ReadOnly())
    assert "declined" in await thread.tool(call("background", input="touch inside\n"))
    assert not thread.typed


async def test_background_commands_are_limited(thread, monkeypatch):
    monkeypatch.setattr(commands, "MAX_BACKGROUND", 1)
    await thread.turn(call("shell", command="sleep 600", background=True))
    assert "stop one first" in await thread.tool(call("shell", command="sleep 600", background=True))


@linux_only
async def test_without_nsenter_commands_still_run_and_the_user_is_told(thread, monkeypatch):
    find = confinement._find
    monkeypatch.setattr(confinement, "_find", lambda name: "/bin/false" if name == "nsenter" else find(name))
    assert "still running" in await thread.tool("run sleep 600 &")
    assert "nsenter" in thread.warnings[0]


async def test_on_macos_a_command_may_connect_to_its_threads_servers_only(new_thread, model, thread):
    """macOS has one loopback, as a command with no sandbox has here."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = new_thread(sandbox=FullAccess())
    await server.turn(f"run {sys.executable} -m http.server {port} --bind 127.0.0.1 &")
    loopback = Loopback(lambda: [command.process.pid for command in server.session.commands.running()])
    ports = await until(loopback.listening_ports)
    profile = seatbelt.confine("x", Launch(["true"], "/", {}), thread.session.access(), ports).argv[2]
    assert re.findall(r"network-outbound (.*)\)", profile) == [f'(remote tcp "localhost:{port}")']
