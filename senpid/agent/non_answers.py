"""Replies that neither answer nor call a tool. The model is told, and asked again; a turn never ends on one."""

import re
from collections.abc import Collection
from typing import NamedTuple

from senpid.agent.history import NoteEntry
from senpid.agent.host import TurnFailure
from senpid.agent.model.reply import Reply

MAX_IN_A_ROW = 2  # that are asked again

_SEARCHED_CHARS = 64 * 1024
_QUOTED = re.compile(r"```.*?```|`[^`\n]*`", re.S)
# How the model families start a call. A server that cannot parse one leaves it in the text.
_MARKUP = re.compile(
    r"(?:<tool_call>|<function[=_]|\[TOOL_CALLS\]|<\W?tool.calls?.(?:section.)?begin|<\W?tool_call\W>|<\|python_tag\|>"
    r"|invoke name=|to=functions\.)(?=(.{0,200}))",
    re.S,
)
_BARE_JSON = re.compile(r'\s*(?:```\w*\s*)?\[?\s*\{\s*"name"\s*:\s*"([\w-]+)"\s*,\s*"(?:arguments|parameters)"')


class NonAnswer(NamedTuple):
    failure: TurnFailure
    advice: NoteEntry | None = None  # None if asking again cannot help


def examine(reply: Reply, tools: Collection[str], table: str, *, wants_json: bool) -> NonAnswer | None:
    """None for a reply that can be used. The calls of any other must not run."""
    if reply.stop == "length" and (reply.calls or not reply.text):
        failure = TurnFailure(
            "other", "the model reached its output limit before it had answered", f"raise max_output_tokens in {table}"
        )
        advice = "Your reply reached the output limit, so no call in it ran. Make a smaller one."
        return NonAnswer(failure, _note(advice) if reply.calls else None)
    if reply.stop in ("other", "paused") and (reply.calls or not reply.text):
        return NonAnswer(TurnFailure("other", f"the model stopped before it had answered: {reply.stop_reason}"))
    if reply.stop == "malformed" or (not reply.calls and _holds_call(reply, tools, wants_json)):
        message = "the model keeps writing tool calls that its server cannot read, so nothing was run"
        failure = TurnFailure(
            "other", message, "check the server's chat template and tool parser, or try another model"
        )
        return NonAnswer(
            failure, _note("Your tool call could not be read, so nothing ran. Make it again, as a real tool call.")
        )
    if not reply.calls and (not reply.text or reply.phase == "commentary"):
        failure = TurnFailure("other", "the model gave no answer", "try again, or try another model")
        return NonAnswer(failure, _note("You have not answered. Call a tool, or answer the user."))
    return None


def _note(text: str) -> NoteEntry:
    return NoteEntry(f"<retry>{text}</retry>")


def _holds_call(reply: Reply, tools: Collection[str], wants_json: bool) -> bool:
    """Such a call is never run from the text: it may be a quotation of something that the model read."""
    text = reply.text
    if not wants_json and (bare := _BARE_JSON.match(text[:1000])) and bare[1] in tools:
        return True
    # Before an answer, reasoning may well draft a call. Only one at its very end was meant.
    reasoning = reply.reasoning[-_SEARCHED_CHARS:]
    searched = text[-_SEARCHED_CHARS:] + (reasoning if not text or reasoning.rstrip().endswith(">") else "")
    if not _MARKUP.search(searched):
        return False
    return any(
        name in tools for after in _MARKUP.findall(_QUOTED.sub("", searched)) for name in re.findall(r"[\w-]+", after)
    )
