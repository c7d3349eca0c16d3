import json

import psutil
import pytest

from senpid.protocol.errors import RpcError

FULL_ACCESS = {"sandbox": "danger-full-access", "approvalPolicy": "never"}


def update(kind, /, **members):
    return "update " + json.dumps({"sessionUpdate": kind} | members)


def ask(**call):
    return "ask " + json.dumps(call)


def ask_to_run(command, **more):
    return ask(toolCallId=command, kind="execute", title="Run", rawInput={"command": command}, **more)


def script(*steps):
    return "\n".join(steps)


async def state(peer, thread, **params):
    return json.loads(await peer.turn(thread, "state", **params))


async def failure(peer, thread, text, **params):
    ending = await peer.ending(await peer.start_turn(thread, text, **params))
    assert ending["status"] == "failed", ending
    return ending["error"]["message"]


async def refusal(request):
    with pytest.raises(RpcError) as refused:
        await request
    return refused.value.message


def warnings(peer):
    return [event["message"] for event in peer.events("warning")]


def items(peer, kind, since=0):
    return [event["item"] for event in peer.events("item/completed", since) if event["item"]["type"] == kind]


def agents(senpid):
    return psutil.Process(senpid.backend_pid()).children()
