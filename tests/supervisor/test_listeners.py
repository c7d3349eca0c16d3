"""Auth, `Origin`, health, back-pressure and limits, as a peer on the wire sees them."""

import asyncio
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.exceptions import InvalidStatus

from senpid.protocol import limits
from senpid.transport.lines import LineReader
from tests.support.daemon import STAND_IN
from tests.support.peer import Peer
from tests.support.waiting import until, wait_until

pytestmark = pytest.mark.anyio


@pytest.fixture
def tcp(senpid):
    senpid.tcp_url = senpid.start_stand_in("--listen", "ws://127.0.0.1:0")["listen"]
    senpid.address = ("127.0.0.1", int(senpid.tcp_url.rpartition(":")[2]))
    senpid.token = senpid.run("token", "show").stdout.strip()
    return senpid


def http(address, request):
    family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
    with socket.socket(family) as sock:
        sock.settimeout(20)
        sock.connect(address)
        sock.sendall(request if isinstance(request, bytes) else f"{request}\r\nHost: x\r\n\r\n".encode())
        head, _, body = sock.makefile("rb").read().decode().partition("\r\n\r\n")
    return int(head.split()[1]), body


async def refusal(url, token):
    with pytest.raises(InvalidStatus) as refused:
        await Peer(url, token=token).__aenter__()
    return refused.value.response.status_code


async def test_tcp_needs_the_token_and_health_does_not(tcp):
    assert [await refusal(tcp.tcp_url, token) for token in (None, "wrong", tcp.token[:-1])] == [401] * 3
    async with Peer(tcp.tcp_url, token=tcp.token) as peer:
        assert await peer.call("echo", {"a": 1}) == {"a": 1}
    assert http(tcp.address, "GET /healthz HTTP/1.1") == http(tcp.address, "GET /readyz HTTP/1.1") == (200, "ok\n")
    assert http(tcp.address, "GET /healthz HTTP/1.1\r\nOrigin: http://localhost")[0] == 403
    assert http(tcp.address, f"GET / HTTP/1.1\r\nOrigin: null\r\nAuthorization: Bearer {tcp.token}")[0] == 403
    assert http(tcp.address, "GET / HTTP/1.1\r\nAuthorization: Bearer é")[0] == 401


async def test_rotation_ends_the_old_token_and_its_connections(tcp):
    async with Peer(tcp.tcp_url, token=tcp.token) as remote, tcp.peer() as local:
        await tcp.arun("token", "rotate")
        assert await remote.closed() == 1008
        assert await refusal(tcp.tcp_url, tcp.token) == 401
        assert await local.call("echo", 1) == 1
    new_token = tcp.run("token", "show").stdout.strip()
    url = tcp.json("restart")["listen"]
    async with Peer(url, token=new_token) as peer:
        assert len(new_token) == 64 and await peer.call("echo", 2) == 2


@pytest.mark.parametrize(
    ("content", "mode", "fix"),
    [("", 0o600, "openssl rand"), (" \r\n", 0o600, "is empty"), ("s3cret", 0o644, "chmod 600")],
)
def test_a_bad_token_file_is_refused_with_the_fix(senpid, content, mode, fix):
    (path := senpid.project / "token").write_text(content)
    path.chmod(mode)
    failed = senpid.run("start", "--listen", "ws://127.0.0.1:0", "--ws-auth", "token", "--", *STAND_IN, check=False)
    assert failed.returncode == 78 and fix in failed.stderr and str(path) in failed.stderr
    assert senpid.processes() == []


@pytest.mark.parametrize("content", [b"my-own-token\n", b"\xef\xbb\xbfmy-own-token\r\n"])
async def test_a_token_file_may_end_its_line_in_any_way(senpid, content):
    (path := senpid.project / "token").write_bytes(content)
    path.chmod(0o600)
    url = senpid.start_stand_in("--listen", "ws://127.0.0.1:0", "--ws-auth", "token")["listen"]
    async with Peer(url, token="my-own-token") as peer:
        assert await peer.call("echo", 1) == 1


async def test_auth_may_be_off_on_loopback_ipv6_included(senpid):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 loopback")
    started = senpid.start_stand_in("--listen", "ws://[::1]:0", "--ws-auth", "off")
    async with Peer(started["listen"]) as peer:
        assert started["token_file"] is None and await peer.call("echo", 1) == 1


def test_readyz_fails_while_the_backend_has_failed(senpid, scratch):
    url = senpid.start_stand_in("--listen", "ws://127.0.0.1:0", faults=[f"exit-if={scratch}/broken"])["listen"]
    address = ("127.0.0.1", int(url.rpartition(":")[2]))
    senpid.run("sleep")
    assert http(address, "GET /readyz HTTP/1.1")[0] == 200 and senpid.state() == "sleeping"
    (scratch / "broken").touch()
    senpid.run("wake", check=False)
    assert [http(address, f"GET /{path} HTTP/1.1")[0] for path in ("readyz", "healthz")] == [503, 200]


def test_what_is_no_upgrade_gets_an_answer_that_says_so(tcp):
    status, body = http(str(tcp.instance.socket), b'{"id": 1, "method": "initialize"}\n')
    assert status == 400 and "WebSocket" in body and "senpid stdio" in body
    assert http(tcp.address, b"NONSENSE\r\n\r\n")[0] == 400
    assert http(tcp.address, b"GET / HTTP/1.1\r\nX: " + b"x" * limits.MAX_UPGRADE_BYTES)[0] == 431


UPGRADE = "GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: jsonl"


def test_json_lines_follow_the_same_rules_as_websocket(tcp):
    bearer = f"Authorization: Bearer {tcp.token}"
    assert [http(tcp.address, f"{UPGRADE}{more}")[0] for more in ("", f"\r\n{bearer}\r\nOrigin: null")] == [401, 403]
    with socket.create_connection(tcp.address, timeout=30) as sock, sock.makefile("rb") as lines:

        def heard():
            return json.loads(next(line for line in lines if line.strip()))

        sock.sendall(f'{UPGRADE}\r\n{bearer}\r\n\r\n{{"id": 1, "method": "echo", "params": "early"}}\r\n'.encode())
        assert lines.readline().startswith(b"HTTP/1.1 101 ") and list(iter(lines.readline, b"\r\n"))
        assert heard()["result"] == "early"
        sock.sendall(b"x" * (limits.MAX_REQUEST_BYTES + 1))
        assert "at most 64 MiB" in heard()["error"]["message"]
        sock.sendall(b'xx\n\n{"id": 2, "method": "big", "params": {"size": 2000000}}\n')
        assert heard()["result"] == {"text": "x" * 2_000_000}
        tcp.run("token", "rotate")
        assert heard() == {"method": "senpid/closing", "params": {"code": 1008, "reason": "the token has changed"}}
        assert lines.read() == b""


@given(st.lists(st.binary(max_size=12).map(lambda line: b"[" + line.replace(b"\n", b""))), st.integers(1, 30))
def test_lines_do_not_depend_on_how_the_bytes_arrive(sent, size):
    reader, stream = LineReader(limit=8), b"".join(line + b"\n" for line in sent)
    got = [line for start in range(0, len(stream), size) for line in reader.feed(stream[start : start + size])]
    assert got == [line if len(line) <= 8 else None for line in sent]


async def test_frames_pass_as_they_came_and_bad_ones_leave_the_connection_usable(tcp):
    async with tcp.peer() as peer:
        await peer.socket.send(b'{"id": "binary", "method": "echo"}')
        await peer.socket.send(['{"id": "senpid-0", "jsonrpc": "2.0", "meth', 'od": "future/method", "params": [1]}'])
        for bad in ("{not json", "[]", '{"id": {}, "method": "x"}', '{"params":' + "[" * 100_000):
            await peer.send(bad)
        for _ in range(2):
            await peer.send({"id": 2**62, "method": "echo", "params": "twice"})
        assert await peer.call("echo", "still here") == "still here"
    assert [frame["error"]["code"] for frame in peer.frames if frame["id"] is None] == [-32700, -32600, -32600, -32700]
    assert [(frame["id"], frame["result"], frame["extra"]) for frame in peer.frames[1:-1] if frame["id"]] == [
        ("senpid-0", [1], True),
        (2**62, "twice", True),
        (2**62, "twice", True),
    ]


async def test_a_reply_larger_than_the_queue_limit_is_ordinary(tcp):
    async with tcp.peer() as peer:
        size = limits.MAX_QUEUED_BYTES + 16 * limits.MIB
        assert len((await peer.call("big", {"size": size}))["text"]) == size


async def test_large_frames_in_a_row_arrive_whole(tcp):
    async with tcp.peer() as peer:
        size = limits.MIB + 1
        await peer.call("flood", {"count": 5, "size": size})
        assert peer.events("noise") == [{"text": "x" * size}] * 5


async def test_a_request_past_the_limit_closes_only_its_connection(tcp):
    async with tcp.peer() as greedy, tcp.peer() as other:
        header = b"\x81\xff" + (limits.MAX_REQUEST_BYTES + 1).to_bytes(8) + b"mask"
        greedy.socket.transport.write(header)
        assert await greedy.closed() == 1009
        assert await other.call("echo", 1) == 1


async def test_requests_in_flight_are_limited(tcp):
    async with tcp.peer() as peer:
        for _ in range(limits.MAX_REQUESTS_IN_FLIGHT):
            await peer.request("never")
        assert (await peer.reply(await peer.request("echo")))["error"]["code"] == -32001


async def test_a_client_that_stops_reading_is_closed_and_holds_up_nobody(tcp):
    async with tcp.peer() as stalled, tcp.peer() as other:
        stalled.socket.transport.pause_reading()
        await stalled.request("flood", {"count": 100, "size": limits.MIB})
        await until(lambda: tcp.status()["clients"] == 1)
        assert await other.call("echo", 1) == 1
        stalled.socket.transport.resume_reading()
        assert await stalled.closed() == 1013
        assert len(stalled.frames) < 10


async def test_a_backend_that_is_slow_but_not_silent_is_not_killed(senpid):
    pid = senpid.start_stand_in("--hang-timeout", "2s")["backend"]["pid"]
    async with senpid.peer() as peer:
        await peer.request("babble")
        await until(lambda: len(peer.frames) > 100)  # five seconds' worth
        assert (senpid.state(), senpid.backend_pid()) == ("unresponsive", pid)


async def test_five_hundred_clients_and_as_many_that_never_finish_their_upgrade(tcp):
    loiterers = [socket.create_connection(tcp.address, timeout=30) for _ in range(500)]
    for loiterer in loiterers:
        loiterer.sendall(b"GET / HTTP/1.1\r\n")

    async def visit(number):
        async with Peer(tcp.tcp_url, token=tcp.token) as peer:
            await everyone.wait()
            return await peer.call("echo", number)

    everyone = asyncio.Barrier(500)
    assert await asyncio.gather(*map(visit, range(500))) == list(range(500))
    for loiterer in loiterers:
        with loiterer:
            assert loiterer.recv(1) == b""


@pytest.mark.parametrize(
    "line",
    [b"\n", b"nonsense\n", b"\xff\n", b'{"command": 1}\n', b'{"command": "fly"}\n', b"[" * 70_000 + b"\n"],
    ids=len,
)
def test_a_bad_control_line_gets_an_error(tcp, line):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(str(tcp.instance.control_socket))
        sock.sendall(line)
        assert "error" in json.loads(sock.makefile().readline())
    wait_until(lambda: tcp.state() == "running")
