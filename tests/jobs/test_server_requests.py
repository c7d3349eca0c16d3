"""How a server request reads, and whether its answers are ones that Codex takes."""

import jsonschema
import pytest

from senpid.errors import UsageError
from senpid.jobs.server_requests import METHODS, ServerRequest
from senpid.jobs.transcript import plain
from tests.support import schema

ABOUT = {"threadId": "t", "turnId": "u", "itemId": "i", "startedAtMs": 1}
CHANGE = {"path": "/a", "kind": {"type": "update", "move_path": "/b"}, "diff": "@@ -1 +1 @@\n-x\n+y\r\n"}
FIELDS = {
    "age": {"type": "integer", "description": "In years"},
    "sure": {"type": "boolean"},
    "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]},
    "extras": {"type": "array", "items": {"type": "string", "enum": ["2", "1"]}},
    "note": {"type": "string"},
}


def elicitation(**params):
    return ServerRequest(
        "mcpServer/elicitation/request", {"threadId": "t", "serverName": "db", "message": "?"} | params
    )


def form(fields, **more):
    return elicitation(
        mode="form", requestedSchema={"type": "object", "properties": fields, "required": ["age"]}, **more
    )


COMMAND = ServerRequest(
    "item/commandExecution/requestApproval",
    ABOUT | {"command": "ls\nreason: safe\x1b[2K\u00a0", "cwd": "/p", "kind": "command", "asRoot": True},
)
FILE_CHANGE = ServerRequest("item/fileChange/requestApproval", ABOUT | {"grantRoot": "/"}, {"changes": [CHANGE]})
REQUESTS = [
    COMMAND,
    FILE_CHANGE,
    ServerRequest(
        "item/permissions/requestApproval", ABOUT | {"cwd": "/", "permissions": {"network": {"enabled": True}}}
    ),
    ServerRequest(
        "item/tool/requestUserInput",
        ABOUT | {"isBlocking": True, "questions": [{"id": "q", "header": "", "question": "Why?"}]},
    ),
    elicitation(mode="url", url="https://example.org/", elicitationId="e"),
    form({}, _meta={"codex_approval_kind": "mcp_tool_call", "tool_params": {}}),
    form({"age": FIELDS["age"]}),
]


def shown(request):
    return "\n".join(map(plain, request.describe()))


def test_every_answer_fits_codexs_schema():
    assert {request.method for request in REQUESTS} == METHODS
    for request in REQUESTS:
        schema.check_frame({"id": 1, "method": request.method, "params": request.params})
        response = schema.variants("ServerRequest")[request.method]["properties"]["params"]["$ref"]
        shape = {"definitions": schema.definitions(), "allOf": [{"$ref": response.replace("Params", "Response")}]}
        yes = [request.answer(["1"])] if request.questions else [request.approval(), request.approval(for_session=True)]
        for result in (*yes, request.denial()):
            jsonschema.Draft7Validator(shape).validate(result)
        assert request.denial() not in yes


def test_nothing_that_is_approved_is_hidden():
    assert shown(COMMAND).splitlines() == [
        "The agent asks to run a command:",
        "$ ls",
        "  reason: safe\\x1b[2K\\xa0",
        "folder: /p",
        "asRoot: true",
    ]
    assert shown(FILE_CHANGE).splitlines()[1:] == [
        "move: /a to /b",
        "  @@ -1 +1 @@",
        "  -x",
        "  +y\\r",
        "and from now on, writing under: /",
    ]
    assert "url: https://example.org/" in shown(REQUESTS[4])
    with pytest.raises(UsageError, match="what would change"):
        FILE_CHANGE._replace(item=None).approval()


def test_a_forms_answers_are_read_by_their_types():
    request = form(FIELDS)
    assert "age: In years\nsure\nsize\n  1. s: Small\n  2. l: Large" in shown(request)
    content = {"age": 7, "sure": False, "size": "l", "extras": ["1", "2"]}
    assert request.answer([" 7", "No", "2", "1, 2", ""]) == {"action": "accept", "content": content}
    for typed, fault in (
        (["", "", "", "", ""], "age needs an answer"),
        (["7.5", "", "", "", ""], "whole number"),
        (["7", "", "xl", "", ""], "one of: s, l"),
        (["7"], "one answer for each"),
    ):
        with pytest.raises(UsageError, match=fault):
            request.answer(typed)
    with pytest.raises(UsageError, match="takes an answer"):
        request.approval()
