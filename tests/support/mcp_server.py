"""A small MCP server that starts at once: on stdio when run as a program, or over HTTP with `serve_http`.

Its flags: `--mute` never answers, `--odd` lists tools that break the protocol's rules, and `--strict` exits or
`--deaf` says nothing when it is asked `server/discover`.
"""

import contextlib
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOLS = [
    "echo",
    "pid",
    "env",
    "fail",
    "hang",
    "exit",
    "grow",
    "cwd",
    "touch",
    "odd.name",
]  # only `touch` says that it writes


ODD_TOOLS = [
    {"name": "bare"},
    {"name": "typed", "inputSchema": {"type": "object"}, "outputSchema": {"type": "object", "required": ["n"]}},
    {"name": "askew", "description": 7, "inputSchema": {"anyOf": [{"properties": {"a": True}}]}, "annotations": []},
    {"description": "nameless"},
]


def call_tool(name, arguments):
    if "result" in arguments:
        return arguments["result"]
    if name == "exit":
        os._exit(1)
    if name == "grow":
        TOOLS.append("grown")
        send({"method": "notifications/tools/list_changed"})
    if name == "touch":
        open(arguments["path"], "w").close()
    facts = {"pid": str(os.getpid()), "env": json.dumps(dict(os.environ)), "cwd": os.getcwd()}
    text = facts.get(name, arguments.get("text", name))
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


def answer(message):
    """The reply to a message, or None if it gets none."""
    params = message.get("params") or {}
    if "id" not in message or params.get("name") == "hang":
        return None
    match message["method"]:
        case "initialize":
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {"listChanged": True}},
                "serverInfo": {"name": "test", "version": "1"},
            }
        case "tools/list":
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
            result = {"tools": [tool | {"annotations": {"readOnlyHint": tool["name"] != "touch"}} for tool in tools]}
            result["tools"] += ODD_TOOLS if "--odd" in sys.argv else []
        case "server/discover" if "--strict" in sys.argv:
            sys.exit("expected initialize")
        case "server/discover" if "--deaf" in sys.argv:
            return None
        case "tools/call":
            result = call_tool(params["name"], params.get("arguments") or {})
        case _:
            return {"id": message["id"], "error": {"code": -32601, "message": "Method not found"}}
    return {"id": message["id"], "result": result}


def send(message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        reply = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if self.headers["Authorization"] != f"Bearer {self.server.token}":
            return self.send_error(401)
        self.send_response(200 if reply else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        return self.wfile.write(json.dumps({"jsonrpc": "2.0", **reply}).encode() if reply else b"")


@contextlib.contextmanager
def serve_http(token):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.token = token
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()


if __name__ == "__main__":
    for line in sys.stdin:
        if "--mute" not in sys.argv and (reply := answer(json.loads(line))):
            send(reply)
