"""A scripted model on loopback that speaks the Responses, Chat Completions and Anthropic Messages APIs.

The last user message that starts with a verb is the script. It serves Codex, Claude Code and senpid alike.
senpid joins user messages that follow each other, so a verb after a blank line starts a script too.

    say TEXT            answer TEXT
    stream N [MS]       answer "0 1 2 ..." as N deltas, MS milliseconds apart
    think TEXT          reason TEXT, then answer "thought"
    hold NAME           stream "held ", wait for `release(NAME)`, stream "released"
    recall              answer with every earlier script in the request
    fail STATUS [TEXT]  answer with that HTTP status
    run COMMAND         call the shell tool
    escalate COMMAND    the same, asking to leave the sandbox
    write PATH TEXT     create a file holding TEXT and a newline, with the edit tool on offer
    call TOOL JSON      call any function
    together [...]      make the calls of a JSON list of scripts in one reply
    steps [...]         play a JSON list of scripts, one for each reply

After its last call a script answers "ran: " and the call's output. A request with no script, or
one to compact the context, is answered "ok". `inject` spoils the next replies.

`python -m tests.support.model [PORT]` serves until it is killed, and prints its port.
"""

import collections
import contextlib
import functools
import json
import re
import socket
import sys
import threading
import time
import uuid
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

VERBS = {
    "say",
    "stream",
    "think",
    "hold",
    "recall",
    "fail",
    "run",
    "escalate",
    "write",
    "call",
    "together",
    "steps",
}
SHELLS = ("exec_command", "shell_command", "shell", "Bash")
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
COMPACTION_MARKS = ("<compaction>", "CONTEXT CHECKPOINT COMPACTION")
NOTES = (
    "compaction",
    "continue",
    "earlier_call",
    "instructions",
    "interrupted",
    "retry",
    "skill",
    "summary",
    "user_command",
)
NEXT_MESSAGE = re.compile(rf"\n\n(?=(?:{'|'.join(VERBS)})(?: |$)|<(?:{'|'.join(NOTES)})>|Your previous turn)")
TAG = "0" * 32  # stands for a reply's unique id, so that encoded streams can be reused


@dataclass(frozen=True)
class Refuse:
    """A fault: this status and an error body."""

    status: int
    message: str = "scripted failure"
    code: str | None = None
    headers: dict = field(default_factory=dict)
    body: object = None  # in place of the usual one


@dataclass(frozen=True)
class Cut:
    """A fault: the connection closes after this many events, or before the headers if None."""

    events: int | None = None


@dataclass(frozen=True)
class Verbatim:
    """A fault: these bytes are the body, each piece sent by itself."""

    pieces: tuple
    content_type: str = "text/event-stream"


@dataclass(frozen=True)
class Reply:
    deltas: tuple | range = ()
    calls: tuple = ()  # of (name, arguments, is a freeform tool)
    reasoning: str = ""
    pause: float = 0
    hold: str | None = None

    def texts(self):
        return [f"{n} " for n in self.deltas] if isinstance(self.deltas, range) else self.deltas


def steps(*scripts):
    return "steps " + json.dumps(scripts)


def together(*scripts):
    return "together " + json.dumps(scripts)


def call(tool, /, **arguments):
    return f"call {tool} {json.dumps(arguments)}"


def text_of(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def script_of(item):
    text = text_of(item.get("content")) if item.get("role") == "user" else ""
    return text if text.partition(" ")[0] in VERBS else None


def is_output(item):
    return item.get("role") == "tool" or item.get("type", "").endswith("_call_output")


def items_of(body):
    """A request's history in one shape for all APIs, with an item for each user's message and each tool's result."""
    items = []
    for item in body.get("messages") or body.get("input") or []:
        content = item.get("content")
        if item.get("role") != "user":
            items.append(item)
            continue
        for part in content if "messages" in body and isinstance(content, list) else [{"text": text_of(content)}]:
            if part.get("type") == "tool_result":
                items.append({"role": "tool", "content": part.get("content")})
            elif "text" in part:
                items += [{"role": "user", "content": text} for text in NEXT_MESSAGE.split(part["text"])]
    return items


def calls_of(script, body):
    """The tool calls that a script stands for; none if it is an answer."""
    verb, _, rest = script.partition(" ")
    tools = [spec for tool in body.get("tools", []) for spec in tool.get("tools") or [tool.get("function", tool)]]
    offered = {spec.get("name"): spec for spec in tools}
    if verb == "together":
        return tuple(each for part in json.loads(rest) for each in calls_of(part, body))
    if verb == "call":
        name, _, arguments = rest.partition(" ")
        return ((name, arguments or "{}", False),)
    if verb == "write":
        path, _, text = rest.partition(" ")
        if "write_file" in offered:
            return (("write_file", json.dumps({"path": path, "content": text + "\n"}), False),)
        if "Write" in offered:
            return (("Write", json.dumps({"file_path": path, "content": text + "\n"}), False),)
        added = "".join(f"+{line}\n" for line in text.split("\n"))
        patch = f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch\n"
        if "apply_patch" in offered:
            freeform = offered["apply_patch"].get("type") == "custom"
            return (("apply_patch", patch if freeform else json.dumps({"input": patch}), freeform),)
        verb, rest = "run", f"apply_patch <<'PATCH'\n{patch}PATCH\n"  # Codex intercepts this command
    if verb not in ("run", "escalate"):
        return ()
    name = next(name for name in SHELLS if name in offered)
    fields = (offered[name].get("parameters") or offered[name]["input_schema"])["properties"]
    key = "cmd" if "cmd" in fields else "command"
    arguments = {key: ["sh", "-c", rest] if fields[key].get("type") == "array" else rest}
    if verb == "escalate" and name != "Bash":
        arguments |= {"sandbox_permissions": "require_escalated", "justification": "test"}
    return ((name, json.dumps(arguments), False),)


def plan(body):
    items = items_of(body)
    at = next((n for n in reversed(range(len(items))) if script_of(items[n])), None)
    if at is None or any(mark in text_of(items[-1].get("content")) for mark in COMPACTION_MARKS):
        return Reply(("ok",))
    outputs = [text_of(item.get("content", item.get("output"))) for item in items[at:] if is_output(item)]
    script = script_of(items[at])
    answered = len(outputs)
    for step in json.loads(script[6:]) if script.startswith("steps ") else [script]:
        calls = calls_of(step, body)
        if not calls:
            return answer(step, items[:at])
        if answered < len(calls):
            return Reply(calls=calls)
        answered -= len(calls)
    return Reply(("ran: " + outputs[-1],))


def answer(script, earlier):
    verb, _, rest = script.partition(" ")
    first, _, second = rest.partition(" ")
    match verb:
        case "stream":
            return Reply(range(int(first)), pause=float(second or 0) / 1000)
        case "think":
            return Reply(("thought",), reasoning=rest)
        case "hold":
            return Reply(("held ", "released"), hold=rest)
        case "recall":
            return Reply((" | ".join(filter(None, map(script_of, earlier))) or "nothing",))
        case "fail":
            return Refuse(int(first), second or "scripted failure")
    return Reply((rest,))


def responses_events(reply, tokens):
    response = {
        "id": "resp_" + TAG,
        "object": "response",
        "created_at": 1,
        "model": "mock-model",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    output = []

    def stream(item, filled, kind, deltas, **where):
        at = {"output_index": len(output)}
        yield {"type": "response.output_item.added", **at, "item": item}
        if kind == "output_text":
            part = {"type": "output_text", "text": "", "annotations": []}
            yield {"type": "response.content_part.added", "item_id": item["id"], **at, **where, "part": part}
        for delta in deltas:
            yield {"type": f"response.{kind}.delta", "item_id": item["id"], **at, **where, "delta": delta}
        output.append(item | filled)
        yield {"type": "response.output_item.done", **at, "item": output[-1]}

    if reply.reasoning:
        item = {"type": "reasoning", "id": "rs_" + TAG, "summary": []}
        filled = {
            "summary": [{"type": "summary_text", "text": reply.reasoning}],
            "encrypted_content": "sealed",
        }
        yield from stream(item, filled, "reasoning_summary_text", [reply.reasoning], summary_index=0)
    if texts := reply.texts():
        item = {"type": "message", "id": "msg_" + TAG, "role": "assistant", "content": []}
        filled = {"content": [{"type": "output_text", "text": "".join(texts), "annotations": []}]}
        yield from stream(item, filled, "output_text", texts, content_index=0)
    for n, (name, arguments, freeform) in enumerate(reply.calls):
        kind, key = ("custom_tool_call", "input") if freeform else ("function_call", "arguments")
        item = {"type": kind, "id": f"fc_{n}{TAG}", "call_id": f"call_{n}{TAG}", "name": name, key: ""}
        if "." in name:  # NAMESPACE.TOOL
            item["namespace"], item["name"] = name.split(".", 1)
        yield from stream(item, {key: arguments}, f"{kind}_{key}", [arguments])
    usage = {
        "input_tokens": tokens,
        "output_tokens": 5,
        "total_tokens": tokens + 5,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    yield {
        "type": "response.completed",
        "response": response | {"status": "completed", "output": output, "usage": usage},
    }


def chat_events(reply, tokens):
    head = {"id": "chatcmpl-" + TAG, "object": "chat.completion.chunk", "created": 1, "model": "mock-model"}

    def chunk(delta, finish=None):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant"})
    if reply.reasoning:
        yield chunk({"reasoning_content": reply.reasoning})
    yield from (chunk({"content": text}) for text in reply.texts())
    for n, (name, arguments, _) in enumerate(reply.calls):
        function = {"name": name, "arguments": arguments[:3]}
        yield chunk({"tool_calls": [{"index": n, "id": f"call_{n}{TAG}", "type": "function", "function": function}]})
        yield chunk({"tool_calls": [{"index": n, "function": {"arguments": arguments[3:]}}]})
    yield chunk({}, "tool_calls" if reply.calls else "stop")
    yield head | {
        "choices": [],
        "usage": {"prompt_tokens": tokens, "completion_tokens": 5, "total_tokens": tokens + 5},
    }


def messages_blocks(reply):
    """For each block of a Messages reply: as it starts, its deltas, and as it ends."""
    if reply.reasoning:
        deltas = [
            {"type": "thinking_delta", "thinking": reply.reasoning},
            {"type": "signature_delta", "signature": "sealed"},
        ]
        start = {"type": "thinking", "thinking": "", "signature": ""}
        yield start, deltas, start | {"thinking": reply.reasoning, "signature": "sealed"}
    if texts := reply.texts():
        deltas = [{"type": "text_delta", "text": text} for text in texts]
        yield {"type": "text", "text": ""}, deltas, {"type": "text", "text": "".join(texts)}
    for n, (name, arguments, _) in enumerate(reply.calls):
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in (arguments[:3], arguments[3:])]
        start = {"type": "tool_use", "id": f"toolu_{n}{TAG}", "name": name, "input": {}}
        yield start, deltas, start | {"input": msgspec.Raw(arguments)}


def whole_message(reply, tokens):
    usage = {"input_tokens": tokens, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 5}
    return {
        "id": "msg_" + TAG,
        "type": "message",
        "role": "assistant",
        "model": "mock-model",
        "content": [block for _, _, block in messages_blocks(reply)],
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": usage,
    }


def messages_events(reply, tokens):
    message = whole_message(reply, tokens)
    opening = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | opening}
    for index, (start, deltas, _) in enumerate(messages_blocks(reply)):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "ping"}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 5}}
    yield {"type": "message_stop"}


def named(events):
    return [b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event)) for event in events]


@functools.lru_cache(maxsize=16)
def encode(reply, chat, tokens):
    if chat:
        events = [b"data: %b\n\n" % msgspec.json.encode(event) for event in chat_events(reply, tokens)]
        return [*events, b"data: [DONE]\n\n"]
    return named(responses_events(reply, tokens))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = 1 << 16
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    @property
    def route(self):
        return self.path.partition("?")[0]

    def do_HEAD(self):
        self.send_response_only(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_GET(self):
        if self.server.model.pages is not None:
            return self.send_page(None)
        model = {"id": "mock-model", "object": "model", "created": 1, "owned_by": "script"}
        return self.send_json(200, {"object": "list", "models": [], "data": [model]})

    def send_page(self, body):
        page = self.server.model.pages.get(self.route)
        page = page(body) if callable(page) else page
        self.send_json(404 if page is None else 200, page)

    def do_POST(self):
        model = self.server.model
        size = int(self.headers["Content-Length"])
        if len(raw := self.rfile.read(size)) < size:
            raise ConnectionResetError("the caller was killed")
        body = msgspec.json.decode(raw)
        if self.route.endswith("/count_tokens"):
            return self.send_json(200, {"input_tokens": model.input_tokens})
        if model.pages and self.route in model.pages and not body.get("stream"):
            return self.send_page(body)
        if model.record:
            model.headers.append(self.headers)
            model.requests.append(body)
        fault = model.faults.popleft() if model.faults else model.judge(body)
        match fault if isinstance(fault, Refuse | Verbatim) else plan(body):
            case Refuse(status, headers=headers, body=payload) if payload is not None:
                self.send_json(status, payload, headers)
            case Refuse(status, message, code, headers):
                kind = ERROR_TYPES.get(status, "api_error") if self.route.endswith("/messages") else "server_error"
                error = {"message": message, "type": kind, "code": code}
                self.send_json(status, {"type": "error", "error": error}, headers)
            case Verbatim(pieces, content_type):
                self.start_stream(content_type)
                for piece in pieces:
                    self.send_chunk(piece)
                    self.wfile.flush()
                self.send_chunk(b"")
            case reply if fault:
                self.close_connection = True
                if fault.events is not None:
                    self.start_stream()
                    self.send_chunk(b"".join(self.events(reply)[: fault.events]) or b"\n")
            case reply if self.route.endswith("/messages") and not body.get("stream"):
                self.send_json(200, whole_message(reply, model.input_tokens))
            case reply:
                self.send_reply(reply)
        return None

    def events(self, reply):
        model = self.server.model
        if model.always_reasons and not reply.reasoning:
            reply = replace(reply, reasoning="musing")
        if self.route.endswith("/messages"):
            return named(messages_events(reply, model.input_tokens))
        return encode(reply, self.route.endswith("/chat/completions"), model.input_tokens)

    def send_reply(self, reply):
        self.start_stream()
        events = self.events(reply)
        tag = uuid.uuid4().hex.encode()
        size = 1 if reply.pause or reply.hold else 1000
        for start in range(0, len(events), size):
            piece = b"".join(events[start : start + size])
            self.send_chunk(piece.replace(TAG.encode(), tag))
            if reply.pause:
                self.wfile.flush()
                time.sleep(reply.pause)
            elif reply.hold and piece.count(b'"held "'):
                self.wfile.flush()
                self.server.model.wait_for_release(reply.hold)
        self.send_chunk(b"")

    def start_stream(self, content_type="text/event-stream"):
        self.send_response_only(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def send_json(self, status, payload, headers=None):
        data = msgspec.json.encode(payload).replace(TAG.encode(), uuid.uuid4().hex.encode())
        self.send_response_only(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **(headers or {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def process_request(self, request, client_address):
        self.model.connections.append(request)
        super().process_request(request, client_address)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class ScriptedModel:
    """Serves from threads of this process, inside a `with` block."""

    def __init__(self, port=0, *, record=True):
        self.record = record
        self.requests = []  # decoded bodies
        self.headers = []  # one for each of `requests`
        self.connections = []
        self.input_tokens = 10  # what every reply reports
        self.always_reasons = False  # before calls too
        self.judge = lambda body: None  # may return a fault for any request
        self.pages = None  # by path, JSON or a function of the request's; None lists one model at every path
        self.faults = collections.deque()
        self._released = set()
        self._closed = False
        self._change = threading.Condition()
        self._server = Server(("127.0.0.1", port), Handler)
        self._server.model = self
        self.port = self._server.server_address[1]
        self.base_url = f"http://127.0.0.1:{self.port}/v1"

    def inject(self, *faults):
        """Spoil the next replies, one for each fault."""
        self.faults.extend(faults)

    def release(self, name):
        """Let every `hold NAME` go on, now and from now on."""
        with self._change:
            self._released.add(name)
            self._change.notify_all()

    def wait_for_release(self, name):
        with self._change:
            self._change.wait_for(lambda: self._closed or name in self._released)

    def __enter__(self):
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        return self

    def _serve(self):
        while not self._closed:
            self._server.handle_request()

    def __exit__(self, *exception):
        with self._change:
            self._closed = True
            self._change.notify_all()
        socket.create_connection(("127.0.0.1", self.port)).close()  # wakes the accepting thread
        self._thread.join()
        self._server.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    with ScriptedModel(int(sys.argv[1]) if len(sys.argv) > 1 else 0, record=False) as served:
        print(served.port, flush=True)
        threading.Event().wait()
