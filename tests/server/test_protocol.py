import asyncio
import json
import random
import re
from types import SimpleNamespace

import pytest
from websockets.exceptions import InvalidStatus

from senpid import __version__
from senpid.protocol.limits import MAX_REQUESTS_IN_FLIGHT
from tests.support import schema
from tests.support.peer import text_input
from tests.support.waiting import DEADLINE

pytestmark = pytest.mark.anyio

HELLO = {"clientInfo": {"name": "editor", "version": "2.1"}}
UNKNOWN = "00000000-0000-7000-8000-000000000000"


def lines(*messages):
    return "".join(json.dumps(message) + "\n" for message in messages).encode()


async def test_the_handshake_comes_first_and_once(server):
    await server.connect(name="codex_app_server_daemon")
    peer = await server.connect(initialize=False)
    assert await peer.refused("thread/list", {}) == {"code": -32600, "message": "Not initialized"}
    agent = (await peer.call("initialize", HELLO))["userAgent"]
    assert re.fullmatch(rf"editor/[\d.]+ \(.+\) senpid/{__version__} \(editor; 2\.1\)", agent)
    assert await peer.refused("initialize", HELLO) == {"code": -32600, "message": "Already initialized"}


async def test_errors_have_the_words_that_clients_match(server):
    peer = await server.connect(experimental=False)
    cases = [
        ("no/such", {}, -32601, "Method not found"),
        ("thread/search", {"searchTerm": "x"}, -32600, "thread/search requires experimentalApi capability"),
        (
            "thread/start",
            {"permissions": ":workspace"},
            -32600,
            "thread/start.permissions requires experimentalApi",
        ),
        ("thread/read", None, -32600, "Invalid request: .*threadId"),
        ("thread/start", {"sandbox": "none"}, -32600, "Invalid request: .*sandbox"),
        ("thread/resume", {"threadId": UNKNOWN}, -32600, f"no rollout found for thread id {UNKNOWN}"),
        ("turn/start", {"threadId": UNKNOWN, "input": []}, -32600, f"thread not found: {UNKNOWN}"),
        ("thread/list", {"cursor": "zz"}, -32600, "invalid cursor: zz"),
        ("account/rateLimits/read", None, -32600, "codex account authentication required"),
        ("account/usage/read", None, -32600, "codex account authentication required"),
    ]
    for method, params, code, words in cases:
        error = await peer.refused(method, params)
        assert error["code"] == code
        assert re.match(words, error["message"]), error


async def test_bad_frames_leave_the_connection_usable_and_ids_come_back_as_they_came(peer):
    await peer.send("{not json")
    assert (await peer.reply(None))["error"]["code"] == -32700
    await peer.send('{"id": "deep", "method": "thread/start", "params": {"config": ' + "[" * 50_000)
    for request_id in ("7", -1, 2**53 + 1, ""):
        await peer.send({"jsonrpc": "2.0", "id": request_id, "method": "thread/loaded/list", "params": None})
        assert await peer.reply(request_id) == {"id": request_id, "result": {"data": [], "nextCursor": None}}


async def test_capabilities_mute_notifications(server):
    plain = await server.connect(experimental=False, mute=["item/agentMessage/delta", "thread/started"])
    assert await plain.turn(await plain.start_thread(), "say hi", effort="low") == "hi"
    assert not {"item/agentMessage/delta", "thread/started", "thread/settings/updated"} & set(await plain.order())


async def test_tcp_needs_the_token(site):
    server = await site.start("--listen", "ws://127.0.0.1:0")
    with pytest.raises(InvalidStatus, match="401"):
        await server.connect()
    peer = await server.connect(token=(site.home / "instances/default/token").read_text().strip())
    assert await peer.turn(await peer.start_thread(), "say hi") == "hi"


async def test_stdio_answers_all_it_was_sent_and_interrupts_at_the_end(site):
    process, seen = await site.spawn(), []

    async def until(matches):
        while True:
            seen.append(json.loads(await asyncio.wait_for(process.stdout.readline(), DEADLINE)))
            if matches(seen[-1]):
                return seen[-1]

    process.stdin.write(lines({"id": 1, "method": "initialize", "params": HELLO}, {"id": 2, "method": "thread/start"}))
    thread = (await until(lambda frame: frame.get("id") == 2))["result"]["thread"]["id"]
    process.stdin.write(
        lines({"id": 3, "method": "turn/start", "params": {"threadId": thread, "input": text_input("hold a")}})
    )
    await until(lambda frame: frame.get("method") == "item/agentMessage/delta")
    output, errors = await process.communicate(
        lines({"id": 4, "method": "thread/list", "params": {"searchTerm": "hold"}})
    )
    frames = [json.loads(line) for line in output.splitlines()]
    assert (process.returncode, errors) == (0, b"")
    methods = dict(enumerate(["initialize", "thread/start", "turn/start", "thread/list"], 1))
    schema.check_peer(SimpleNamespace(frames=seen + frames, methods=methods))
    assert [frame["id"] for frame in seen + frames if "result" in frame] == list(methods)
    endings = [frame["params"]["turn"]["status"] for frame in frames if frame.get("method") == "turn/completed"]
    assert endings == ["interrupted"]


async def test_start_up_errors_are_one_line(site):
    assert "loopback only" in await site.fails_to_start("--listen", "ws://0.0.0.0:0", "--ws-auth", "off")
    site.configure("nmae = 1\n")
    assert "did you mean 'name'" in await site.fails_to_start()


async def test_requests_in_flight_are_limited(site):
    site.configure('[mcp_servers.hung]\ncommand = "sleep"\nargs = ["60"]\nrequired = true\n')
    server = await site.start()
    greedy, other = await server.connect(), await server.connect()
    for _ in range(MAX_REQUESTS_IN_FLIGHT):
        await greedy.request("mcpServerStatus/list", {})
    assert (await greedy.refused("thread/loaded/list"))["code"] == -32001
    assert (await other.call("thread/loaded/list"))["data"] == []


async def test_any_params_get_an_answer_and_no_internal_error(site, peer):
    """Each method, with the fields that Codex's schema names, and values that fit them or not."""
    thread = await peer.start_thread(sandbox="read-only")
    await peer.turn(thread, "say hello")
    odd = [
        None,
        True,
        0,
        -1,
        2**31,
        2**70,
        1.5,
        "",
        " ",
        "\0",
        '"*',
        "İ😀",
        "x" * 5000,
        "turns:at:1:1",
        "asc",
    ]
    odd += [
        [],
        {},
        [""],
        [None],
        [{}],
        {"type": "item"},
        {"a.b": {"c": 1}},
        {"type": "readOnly"},
        text_input("say x"),
    ]
    folders = [str(site.project), str(site.project / "none"), "", "\0", 7]
    likely = {
        "threadId": [thread],
        "input": [text_input("say x")],
        "searchTerm": ["hello", *odd],
        "sessionId": ["s"],
    }
    places = {"cwd": folders, "roots": [[each] for each in folders], "cwds": [[each] for each in folders]}
    rng = random.Random(4)
    likely |= {"command": ["true", ["true"]], "target": [{"type": "uncommittedChanges"}], "edits": [[]]}
    known = schema.variants("ClientRequest")
    replies = {method: await peer.reply(await peer.request(method, {})) for method in known}
    answered = {method for method, reply in replies.items() if reply.get("error", {}).get("code") != -32601}
    assert {"thread/start", "command/exec"} <= answered
    for method in sorted(answered - {"thread/delete", "thread/archive"}):
        fields, required = schema.params_fields(method)
        for _ in range(30):
            names = required + rng.sample(fields, min(len(fields), rng.randrange(3)))
            params = {
                name: rng.choice(places.get(name) or rng.choice([likely.get(name, odd)] * 5 + [odd])) for name in names
            }
            since = len(peer.frames)
            reply = await peer.reply(await peer.request(method, params), since)
            assert reply.get("error", {"code": -32600})["code"] == -32600, (method, params, reply)
        await peer.call("thread/goal/clear", {"threadId": thread})
    assert await peer.turn(await peer.start_thread(), "say alive") == "alive"
