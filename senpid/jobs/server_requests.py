"""What a backend asks of a person: how it reads, and the answers to it. Nothing here does I/O.

A request is either approved or denied, or it has `questions`, and is then answered or denied. A person must
see exactly what they approve. So `describe` cuts nothing, spells out characters that do not show, and prints
any member that it does not know, since a newer Codex may add one that matters.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from senpid.errors import UsageError
from senpid.jobs.transcript import Block, change_diff, change_heading
from senpid.protocol.types import Json

Kind = Literal["command", "file_change", "permissions", "mcp_call", "question"]

_ELICITATION = "mcpServer/elicitation/request"
_KINDS: dict[str, Kind] = {
    "item/commandExecution/requestApproval": "command",
    "item/fileChange/requestApproval": "file_change",
    "item/permissions/requestApproval": "permissions",
    "item/tool/requestUserInput": "question",
    _ELICITATION: "question",
}
METHODS = frozenset(_KINDS)

# Members that say where a request belongs or which other answers it takes, or that `describe` has shown already.
_NOT_SHOWN = frozenset(
    """threadId turnId itemId approvalId elicitationId startedAtMs availableDecisions commandActions
    proposedExecpolicyAmendment proposedNetworkPolicyAmendments isBlocking autoResolutionMs
    command questions serverName message mode requestedSchema _meta""".split()  # noqa: SIM905
)
_USUAL = {"kind": "command", "environmentId": "local"}
_LABELS = {
    "cwd": "folder",
    "additionalPermissions": "with the rights",
    "permissions": "rights",
    "networkApprovalContext": "network",
    "grantRoot": "and from now on, writing under",
    "environmentId": "environment",
}
_SUMMARY_CHARACTERS = 100
_YES, _NO = ("y", "yes", "true"), ("n", "no", "false")


class Question(NamedTuple):
    name: str
    text: str
    choices: tuple[tuple[str, str], ...] = ()  # each value, and what it means
    takes_other: bool = True  # an answer that is none of the choices
    secret: bool = False
    type: str = "string"  # as in JSON Schema
    required: bool = True

    def read(self, typed: str) -> object:
        """The value that a person's words stand for; None for no answer. Raises UsageError."""
        if not (typed := typed if self.secret else typed.strip()):
            if self.required:
                raise UsageError(f"{self.name} needs an answer")
            return None
        if self.type == "array":
            return [self._chosen(word.strip()) for word in typed.split(",")]
        if self.type == "boolean":
            if typed.lower() not in _YES + _NO:
                raise UsageError(f"{self.name} takes yes or no")
            return typed.lower() in _YES
        if self.type in ("integer", "number"):
            return self._number(typed)
        return self._chosen(typed)

    def _number(self, typed: str) -> float:
        try:
            number = int(typed) if self.type == "integer" else float(typed)
            json.dumps(number, allow_nan=False)
        except ValueError:
            raise UsageError(f"{self.name} takes a {'whole ' * (self.type == 'integer')}number") from None
        return number

    def _chosen(self, typed: str) -> str:
        values = [value for value, _ in self.choices]
        by_number = {str(number): value for number, value in enumerate(values, 1)}
        known = by_number | {value.lower(): value for value in values}
        if typed not in values and typed.lower() in known:
            return known[typed.lower()]
        if typed in values or self.takes_other:
            return typed
        raise UsageError(f"{self.name} takes one of: {', '.join(values)}")


class ServerRequest(NamedTuple):
    """One of METHODS. `item` is the one that it is about: a file change's request does not hold the change."""

    method: str
    params: Json
    item: Json | None = None

    @property
    def kind(self) -> Kind:
        return "mcp_call" if self._meta.get("codex_approval_kind") == "mcp_tool_call" else _KINDS[self.method]

    @property
    def _meta(self) -> Json:
        meta = self.params.get("_meta")
        return meta if self.method == _ELICITATION and isinstance(meta, dict) else {}

    @property
    def obstacle(self) -> str | None:
        """Why it cannot be approved from here, if so. It can always be denied."""
        if self.kind == "file_change" and not (self.item and self.item.get("changes")):
            return "the backend has not told this client what would change"
        if self.params.get("mode") == "openai/userVerification":
            return "it needs a client that can verify who you are"
        return None

    @property
    def questions(self) -> list[Question]:
        if self.method != _ELICITATION:
            return list(map(_agents_question, self.params.get("questions") or ()))
        schema = self.params.get("requestedSchema") or {}
        required = schema.get("required") or ()
        return [_form_field(name, field, name in required) for name, field in (schema.get("properties") or {}).items()]

    @property
    def heading(self) -> str:
        """One line, with no detail."""
        server = _exact(str(self.params.get("serverName")), keep="")
        return {
            "command": "The agent asks to run a command" if self.params.get("command") else "The agent asks for access",
            "file_change": "The agent asks to change files",
            "permissions": "The agent asks for more rights",
            "mcp_call": f"The agent asks to call a tool of the MCP server {server}",
            "question": f"The MCP server {server} asks" if self.method == _ELICITATION else "The agent asks",
        }[self.kind]

    @property
    def summary(self) -> str:
        """One short line, by which to tell it from others. It is not enough to approve it by."""
        subject = next((block.text for block in self._body()), self.heading)
        line = _exact(" ".join(subject[:1000].split()))
        return line if len(line) <= _SUMMARY_CHARACTERS else f"{line[:_SUMMARY_CHARACTERS]}…"

    def describe(self) -> list[Block]:
        return [Block("note", f"{self.heading}:"), *(Block(kind, _exact(text)) for kind, text in self._body())]

    def _body(self) -> Iterator[Block]:
        params = self.params
        if params.get("command"):
            yield Block("command", params["command"])
        if self.kind == "file_change":
            for change in (self.item or {}).get("changes", ()):
                yield Block("action", _exact(change_heading(change), keep=""))
                yield Block("diff", change_diff(change))
        if params.get("message"):
            yield Block("action", params["message"])
        if self.kind == "mcp_call":
            for label, key in (("tool", "tool_name"), ("arguments", "tool_params")):
                if key in self._meta:
                    yield _member(label, self._meta[key])
        for name, value in params.items():
            if name not in _NOT_SHOWN and value is not None and value != _USUAL.get(name):
                yield _member(_LABELS.get(name, name), value)
        for question in self.questions:
            yield Block("action", question.text)
            for number, (value, meaning) in enumerate(question.choices, 1):
                yield Block("output", f"{number}. {value}: {meaning}" if meaning else f"{number}. {value}")

    def approval(self, *, for_session: bool = False) -> Json:
        """The result that approves it. With `for_session`, the same is not asked again in this thread."""
        if self.obstacle:
            raise UsageError(f"this cannot be approved here: {self.obstacle}")
        if self.questions:
            raise UsageError("this is a question, and takes an answer")
        if self.kind == "permissions":
            return {"permissions": self.params["permissions"], "scope": "session" if for_session else "turn"}
        if self.method == _ELICITATION:
            accepted: Json = {"action": "accept", "content": {} if "requestedSchema" in self.params else None}
            return accepted | ({"_meta": {"persist": "session"}} if for_session and self.kind == "mcp_call" else {})
        return {"decision": "acceptForSession" if for_session else "accept"}

    def denial(self) -> Json:
        """The result that refuses it, and lets the turn go on."""
        if self.method == _ELICITATION:
            return {"action": "decline", "content": None}
        results: dict[Kind, Json] = {"permissions": {"permissions": {}}, "question": {"answers": {}}}
        return results.get(self.kind, {"decision": "decline"})

    def answer(self, typed: Sequence[str]) -> Json:
        """The result for one answer to each of `questions`. Raises UsageError."""
        questions = self.questions
        if not questions:
            raise UsageError("this is no question: approve or deny it")
        if len(typed) != len(questions):
            raise UsageError(f"give one answer for each of: {', '.join(question.name for question in questions)}")
        values = {question.name: question.read(words) for question, words in zip(questions, typed, strict=True)}
        if self.method == _ELICITATION:
            return {"action": "accept", "content": {name: value for name, value in values.items() if value is not None}}
        return {"answers": {name: {"answers": [value]} for name, value in values.items()}}


def _agents_question(question: Json) -> Question:
    choices = tuple((option["label"], option.get("description") or "") for option in question.get("options") or ())
    takes_other = not choices or bool(question.get("isOther"))
    return Question(question["id"], question["question"], choices, takes_other, bool(question.get("isSecret")))


def _form_field(name: str, field: Json, required: bool) -> Question:
    """MCP spells a field's choices in several ways."""
    source = field.get("items") or field
    titled = [
        (option["const"], option.get("title") or "") for option in source.get("oneOf") or source.get("anyOf") or ()
    ]
    choices = tuple(titled or [(value, "") for value in source.get("enum") or ()])
    text = ": ".join(filter(None, (field.get("title") or name, field.get("description"))))
    return Question(name, text, choices, not choices, type=field.get("type", "string"), required=required)


def _member(label: str, value: object) -> Block:
    return Block("action", f"{label}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}")


def _exact(text: str, keep: str = "\n\t") -> str:
    """Beyond control characters, this spells out those that have no width, and spaces that are not plain ones."""
    hidden = {ord(each): ascii(each)[1:-1] for each in set(text) if not each.isprintable() and each not in keep}
    return text.translate(hidden)
