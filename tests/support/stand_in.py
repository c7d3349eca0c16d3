"""A small app-server that misbehaves on request. Usage: stand_in.py SOCKET [FAULT...]

    exit            say why on stderr and exit at once
    exit-if=PATH    the same, while that file exists
    deaf            never listen
    stubborn        ignore SIGTERM
    strays          start children that leave its session, one of them orphaned with an empty environment

Its methods: `echo`, `whoami`, `never` (no reply), `die`, `shout {text}` (to stderr),
`flood {count, size}`, `big {size}`, and `babble` (it sends notifications, and answers nobody again).
"""

import asyncio
import json
import logging
import os
import signal
import subprocess
import sys

from websockets.asyncio.server import unix_serve
from websockets.exceptions import ConnectionClosed

socket_path, *faults = sys.argv[1:]
babbling = False
logging.disable()  # the library logs a traceback for each peer that leaves mid-handshake


def start_strays():
    sleeper = [sys.executable, "-c", "import signal; signal.signal(15, signal.SIG_IGN); signal.pause()"]
    subprocess.Popen(sleeper, start_new_session=True)
    subprocess.run(["sh", "-c", '"$@" &', "sh", *sleeper], start_new_session=True)
    subprocess.Popen(sleeper, start_new_session=True, env={"HOME": os.environ["HOME"]})


async def result_of(connection, method, params):
    global babbling
    if method == "initialize":
        return {"userAgent": "stand-in/1.2.3"}
    if method == "whoami":
        umask = os.umask(0)
        os.umask(umask)
        return {"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ), "umask": umask}
    if method == "die":
        os._exit(7)
    if method == "shout":
        print(params["text"], file=sys.stderr, flush=True)
    if method == "big":
        return {"text": "x" * params["size"]}
    if method == "flood":
        frame = json.dumps({"method": "noise", "params": {"text": "x" * params["size"]}})
        for _ in range(params["count"]):
            await connection.send(frame)
    if method == "babble":
        babbling = True
        while True:
            await connection.send('{"method": "noise"}')
            await asyncio.sleep(0.05)
    return params


async def serve(connection):
    try:
        async for frame in connection:
            message = json.loads(frame)
            if "id" in message and message.get("method") != "never" and not babbling:
                result = await result_of(connection, message["method"], message.get("params"))
                await connection.send(json.dumps({"id": message["id"], "result": result, "extra": True}))
    except ConnectionClosed:
        return


def only_the_root_path(connection, request):
    return None if request.path == "/" else connection.respond(400, "Senpi serves no other path either.")


async def main():
    if "exit" in faults or any(os.path.exists(fault[8:]) for fault in faults if fault.startswith("exit-if=")):
        sys.exit("stand-in: the flux capacitor is missing")
    if "stubborn" in faults:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if "strays" in faults:
        start_strays()
    if "deaf" in faults:
        print("stand-in: still warming up", file=sys.stderr, flush=True)
    else:
        await unix_serve(serve, socket_path, max_size=None, ping_interval=None, process_request=only_the_root_path)
    await asyncio.Event().wait()


asyncio.run(main())
