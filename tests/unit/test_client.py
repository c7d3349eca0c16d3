"""`senpid.client` against a scripted server on a real socket."""

import asyncio
import json

import pytest
from websockets.asyncio.server import serve, unix_serve

from senpid.client import Closed, DialError, NoActiveTurn, NoSuchThread, NotInitialized, RpcError, dial
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
async def server(scratch):
    """Records what it gets. `send` makes it send frames, `hang-up` close; nothing else is answered."""

    async def handle(connection):
        async for raw in connection:
            listener.received.append(message := json.loads(raw))
            if message.get("method") == "send":
                for frame in message["params"]:
                    await connection.send(frame.encode() if frame == '{"method": "binary"}' else frame)
            elif message.get("method") == "hang-up":
                await connection.close(1001, "going away")

    async with unix_serve(handle, scratch / "s") as listener:
        listener.url, listener.received = f"unix://{scratch}/s", []
        yield listener


def frames(*messages):
    return [json.dumps(message) for message in messages]


async def test_replies_find_their_callers_in_any_order(server):
    heard = []
    async with await dial(server.url, on_notify=lambda *note: heard.append(note)) as client:
        first = asyncio.create_task(client.call("wait"))
        await until(lambda: server.received)
        noise = ["junk", "[]", '{"method": "binary"}', '{"id": 99, "result": 0}', '{"id": [], "result": 0}']
        script = frames({"id": 2, "result": "second"}, {"method": "note", "params": 1}, {"id": 1, "result": "first"})
        assert await client.call("send", noise + script) == "second" and await first == "first"
    assert heard == [("note", 1)]


@pytest.mark.parametrize(
    ("code", "message", "kind"),
    [
        (-32600, "no active turn to interrupt", NoActiveTurn),
        (-32600, "no rollout found for thread id 7", NoSuchThread),
        (-32000, "Not initialized", NotInitialized),
        (-32601, "Method not found", RpcError),
    ],
)
async def test_errors_are_typed(server, code, message, kind):
    async with await dial(server.url) as client:
        with pytest.raises(RpcError) as raised:
            await client.call("send", frames({"id": 1, "error": {"code": code, "message": message, "data": [1]}}))
    error = raised.value
    assert (type(error), error.code, error.message, error.data) == (kind, code, message, [1])


async def test_a_server_request_is_answered_with_its_own_id(server):
    asked = asyncio.Queue()
    async with await dial(server.url, on_request=lambda *request: asked.put_nowait(request)) as client:
        await client.notify("send", frames({"id": "7", "method": "approve", "params": {}}))
        assert await asked.get() == ("7", "approve", {})
        await client.respond("7", {"decision": "accept"})
        await until(lambda: server.received[-1] == {"id": "7", "result": {"decision": "accept"}})


async def test_on_frame_takes_the_place_of_the_other_callbacks(server):
    seen, others = [], []
    envelopes = [{"method": "note", "emittedAtMs": 5}, {"id": 1, "method": "ask"}]
    callbacks = {"on_notify": lambda *n: others.append(n), "on_request": lambda *r: others.append(r)}
    async with await dial(server.url, on_frame=seen.append, **callbacks) as client:
        await client.call("send", frames(*envelopes, {"id": 1, "result": None}))
    assert (seen, others) == (envelopes, [])


async def test_the_write_hooks_bracket_exactly_their_own_request(server):
    log = []

    def refuse():
        raise LookupError

    async with await dial(server.url) as client:
        with pytest.raises(LookupError):
            await client.call("unsent", before_write=refuse, after_write=lambda: log.append("never"))
        with pytest.raises(TypeError):
            await client.call("unsent", object(), before_write=lambda: log.append("never"))
        calls = [
            asyncio.create_task(
                client.call(
                    name,
                    "x" * 900_000,
                    before_write=lambda n=name: log.append(n),
                    after_write=lambda n=name: log.append(n),
                )
            )
            for name in "abc"
        ]
        await until(lambda: len(server.received) == 3 and len(log) == 6)
    assert log == list("aabbcc") and [message["method"] for message in server.received] == list("abc")
    assert all(isinstance(error, Closed) for error in await asyncio.gather(*calls, return_exceptions=True))


async def test_a_cancelled_call_leaves_the_client_usable(server):
    async with await dial(server.url) as client:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.call("wait"), 0.01)
        assert await client.call("send", frames({"id": 1, "result": "late"}, {"id": 2, "result": "ok"})) == "ok"


async def test_a_close_reaches_every_caller_and_on_close_once(server):
    closes = []
    client = await dial(server.url, on_close=closes.append)
    outcomes = await asyncio.gather(client.call("wait"), client.call("hang-up"), return_exceptions=True)
    assert [(type(error), error.code, error.reason) for error in outcomes] == [(Closed, 1001, "going away")] * 2
    await client.close()
    await client.close()
    assert closes == [await client.done]
    with pytest.raises(Closed):
        await client.notify("too-late")


async def test_a_callback_that_raises_closes_the_client_with_the_cause(server):
    client = await dial(server.url, on_notify=lambda *_: 1 / 0)
    with pytest.raises(Closed, match="ZeroDivisionError"):
        await client.call("send", frames({"method": "note"}))
    assert isinstance((await client.done).__cause__, ZeroDivisionError)


async def test_dial_fails_instead_of_hanging(scratch):
    accepted = []
    async with await asyncio.start_unix_server(lambda _, writer: accepted.append(writer), scratch / "silent"):
        with pytest.raises(DialError, match="did not answer"):
            await dial(f"unix://{scratch}/silent", timeout=0.1)
        for writer in accepted:
            writer.close()
    for url in (f"unix://{scratch}/absent", "http://127.0.0.1:1", "nonsense"):
        with pytest.raises(DialError, match="cannot connect"):
            await dial(url)


async def test_the_token_goes_to_the_server_and_not_to_a_proxy(monkeypatch):
    def refuse(connection, request):
        return connection.respond(401, request.headers["Authorization"])

    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    async with serve(None, "127.0.0.1", 0, process_request=refuse) as listener:
        with pytest.raises(DialError, match="Bearer abc") as raised:
            await dial(f"ws://127.0.0.1:{listener.sockets[0].getsockname()[1]}", token="abc")
    assert raised.value.status == 401
