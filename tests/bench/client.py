"""The measuring client. It notes when bytes arrive and decodes them after the clock has stopped.

So a server that sends many small frames is not charged for the time that Python takes to read them.
"""

import itertools
import os
import select
import socket
import time
from collections import deque

import msgspec
from websockets.client import ClientProtocol
from websockets.frames import TEXT, Frame
from websockets.protocol import OPEN
from websockets.uri import parse_uri

from tests.support.peer import text_input

PATIENCE_SECONDS = 60
TURN_ENDED = b'"turn/completed"'
_READ_BYTES = 256 * 1024


class Wrong(Exception):
    """An answer was wrong, incomplete or missing."""


class Refused(Wrong):
    """The server answered with an error."""


def check(condition, what):
    if not condition:
        raise Wrong(what)


def now():
    return time.perf_counter() * 1000


class Client:
    """Each message that it returns has an extra member, `at`: when its last byte arrived."""

    def __init__(self, reader, writer):
        self._reader, self._writer = reader, writer
        self._ids = itertools.count(1)
        self._chunks = deque()
        self._messages = deque()
        self._poll = select.poll()
        self._poll.register(reader, select.POLLIN)

    def fileno(self):
        return self._reader.fileno()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._reader.close()
        self._writer.close()

    def initialize(self, mute=()):
        capabilities = {"experimentalApi": True, "optOutNotificationMethods": mute}
        hello = {"clientInfo": {"name": "bench", "version": "1.0"}, "capabilities": capabilities}
        check("userAgent" in self.call("initialize", hello), "initialize gave no userAgent")
        self._write(self._frame(b'{"method":"initialized"}'))
        return self

    def request(self, method, params):
        """Returns the request's id, and when it was sent."""
        request_id = next(self._ids)
        data = self._frame(msgspec.json.encode({"id": request_id, "method": method, "params": params}))
        began = now()
        self._write(data)
        return request_id, began

    def _write(self, data):
        while data:
            data = data[os.write(self._writer.fileno(), data) :]

    def read(self):
        """Take in bytes, and leave them undecoded."""
        check(self._poll.poll(PATIENCE_SECONDS * 1000), f"no answer within {PATIENCE_SECONDS} s")
        data = os.read(self.fileno(), _READ_BYTES)
        self._chunks.append((now(), data))
        check(data, "the server closed the connection")
        return data

    def arrived(self):
        """Yields, and forgets, the messages that have been read so far."""
        while self._messages or self._chunks:
            if self._messages:
                yield self._messages.popleft()
            else:
                at, data = self._chunks.popleft()
                self._messages.extend(msgspec.json.decode(text) | {"at": at} for text in self._unframe(data))

    def messages(self):
        while True:
            yield from self.arrived()
            self.read()

    def reply(self, request_id):
        reply = next(each for each in self.messages() if is_reply(each, request_id))
        if "error" in reply:
            raise Refused(reply["error"]["message"])
        return reply

    def timed(self, method, params):
        """Returns the milliseconds that a request took, and its result."""
        request_id, began = self.request(method, params)
        reply = self.reply(request_id)
        return reply["at"] - began, reply["result"]

    def timed_large(self, method, params, size):
        """The same for a reply of a little over `size` bytes, read into memory that was touched beforehand."""
        space, filled = memoryview(bytearray(size + size // 8 + _READ_BYTES)), 0
        request_id, began = self.request(method, params)
        at = began
        while self._poll.poll(PATIENCE_SECONDS * 1000 if filled < size else 50):
            count = os.readv(self.fileno(), [space[filled:]])
            check(count, "the server closed the connection")
            at, filled = now(), filled + count
        self._chunks.append((at, space[:filled]))
        reply = self.reply(request_id)
        return reply["at"] - began, reply["result"]

    def call(self, method, params):
        return self.timed(method, params)[1]

    def start_turn(self, thread, script):
        return self.request("turn/start", {"threadId": thread, "input": text_input(script)})[1]

    def endings(self, answers):
        """Check one turn of each thread in `answers`, deltas and all. Returns when the last one ended."""
        deltas, final = {thread: [] for thread in answers}, {}
        for message in self.messages():
            check("error" not in message, message.get("error"))
            method, params = message.get("method"), message.get("params")
            if method == "item/agentMessage/delta":
                deltas[params["threadId"]].append(params["delta"])
            elif method == "item/completed" and params["item"]["type"] == "agentMessage":
                final[params["threadId"]] = params["item"]["text"]
            elif method == "turn/completed":
                thread, turn = params["threadId"], params["turn"]
                check(turn["status"] == "completed", f"the turn was {turn['status']}: {turn['error']}")
                check("".join(deltas.pop(thread)) == final[thread], "deltas were lost or repeated")
                answer = answers[thread]
                check(answer(final[thread]) if callable(answer) else answer == final[thread], "the answer is wrong")
                if not deltas:
                    return message["at"]
        raise AssertionError

    def turn(self, thread, script, answer, *, audience=()):
        """Milliseconds until this client, and all of `audience`, have heard a turn to its end."""
        began = self.start_turn(thread, script)
        clients = [self, *audience]
        read_until(clients, TURN_ENDED)
        return max(client.endings({thread: answer}) for client in clients) - began

    def say(self, thread, text):
        return self.turn(thread, f"say {text}", text)

    def ping(self):
        took, result = self.timed("thread/loaded/list", {"limit": 1})
        check(len(result["data"]) <= 1, "the limit was ignored")
        return took


class SocketClient(Client):
    def __init__(self, url, token=None):
        if url.startswith("unix://"):
            sock, address = socket.socket(socket.AF_UNIX), url.removeprefix("unix://")
            uri = parse_uri("ws://localhost/rpc")
        else:
            sock, uri = socket.socket(), parse_uri(url)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            address = (uri.host, uri.port)
        super().__init__(sock, sock)
        try:
            sock.connect(address)  # first, so that waiting for a server to start takes little from it
            self._protocol = ClientProtocol(uri, max_size=None)
            upgrade = self._protocol.connect()
            if token:
                upgrade.headers["Authorization"] = f"Bearer {token}"
            self._protocol.send_request(upgrade)
            self._write(b"".join(self._protocol.data_to_send()))
            while self._protocol.state is not OPEN:
                self.read()
                self._unframe(self._chunks.pop()[1])
        except BaseException:
            sock.close()
            raise

    def _frame(self, text):
        self._protocol.send_text(text)
        return b"".join(self._protocol.data_to_send())

    def _unframe(self, data):
        self._protocol.receive_data(data)
        events = self._protocol.events_received()
        return [event.data for event in events if isinstance(event, Frame) and event.opcode is TEXT]


class PipeClient(Client):
    def __init__(self, process):
        super().__init__(process.stdout, process.stdin)
        self._partial = b""

    def _frame(self, text):
        return text + b"\n"

    def _unframe(self, data):
        *lines, self._partial = (self._partial + data).split(b"\n")
        return lines


def is_reply(message, request_id):
    return message.get("id") == request_id and "method" not in message


def read_until(clients, marker, times=1):
    """Read, without decoding, until each client has been sent `marker` that many times."""
    poll = select.poll()
    waiting = {client.fileno(): (client, times, b"") for client in clients}
    for descriptor in waiting:
        poll.register(descriptor, select.POLLIN)
    while waiting:
        ready = poll.poll(PATIENCE_SECONDS * 1000)
        check(ready, f"no answer within {PATIENCE_SECONDS} s")
        for descriptor, _ in ready:
            client, missing, tail = waiting.pop(descriptor)
            data = tail + client.read()
            missing -= data.count(marker)
            if missing > 0:
                waiting[descriptor] = (client, missing, data[1 - len(marker) :])
            else:
                poll.unregister(descriptor)


def longest_wait(bystander, busy, is_last):
    """Ping on `bystander` until `busy` gets a message that `is_last`. Returns the slowest ping, and that message."""
    longest = 0
    while True:
        request_id, began = bystander.request("thread/loaded/list", {"limit": 1})
        reply = None
        while reply is None or now() < reply["at"] + 1:
            check(now() - began < PATIENCE_SECONDS * 1000, f"no answer within {PATIENCE_SECONDS} s")
            for client in select.select([bystander, busy], [], [], 0.001)[0]:
                client.read()
            reply = reply or next((each for each in bystander.arrived() if is_reply(each, request_id)), None)
        check("result" in reply, reply)
        longest = max(longest, reply["at"] - began)
        if last := next(filter(is_last, busy.arrived()), None):
            return longest, last
