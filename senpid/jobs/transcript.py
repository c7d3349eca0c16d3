"""Items as blocks of text: the one rendering that every command shares.

A block holds outside text as it came. `plain` here, and markup.py for a terminal, make it safe to print.
"""

import json
from collections.abc import Iterator
from enum import IntEnum
from typing import Literal, NamedTuple

from senpid.instance.text import printable
from senpid.protocol.types import Json

Kind = Literal[
    "prompt", "answer", "reasoning", "command", "action", "output", "diff", "heading", "note", "warning", "error"
]

_TAIL_LINES = 10
_TAIL_CHARACTERS = 2000
# What starts a block's first line, and each later one. Only an answer has lines that start at the margin.
_MARGINS: dict[Kind, tuple[str, str]] = {
    "prompt": ("> ", "> "),
    "answer": ("", ""),
    "reasoning": ("  ", "  "),
    "command": ("$ ", "  "),
    "action": ("", "  "),
    "output": ("  ", "  "),
    "diff": ("  ", "  "),
    "heading": ("", "  "),
    "note": ("", "  "),
    "warning": ("warning: ", "  "),
    "error": ("error: ", "  "),
}


class Block(NamedTuple):
    kind: Kind
    text: str  # an answer is Markdown


class Detail(IntEnum):
    BRIEF = 0  # what was done, and whether it worked
    NORMAL = 1  # and diffs, and the end of each output
    FULL = 2  # and all output, and reasoning


def plain(block: Block) -> str:
    """With its margin, without a last line end, and harmless to a terminal."""
    first, later = _MARGINS[block.kind]
    text = printable(block.text.replace("\r\n", "\n").rstrip("\n"))
    return first + (text.replace("\n", f"\n{later}") if later else text)


def turn_blocks(turn: Json, detail: Detail) -> Iterator[Block]:
    for item in turn["items"]:
        yield from opening(item)
        yield from closing(item, detail)
    yield from ending(turn)


def ending(turn: Json) -> Iterator[Block]:
    """Nothing, for a turn that completed."""
    if turn["status"] == "failed":
        yield Block("error", error_text(turn.get("error")))
    elif turn["status"] != "completed":
        yield Block("note", "(still working)" if turn["status"] == "inProgress" else f"({turn['status']})")


def opening(item: Json) -> Iterator[Block]:
    """What can be said of an item when it starts."""
    match item["type"]:
        case "commandExecution":
            yield Block("command", item["command"])
        case "mcpToolCall":
            yield Block("action", f"tool: {item['server']}/{item['tool']}")
        case "dynamicToolCall":
            yield Block("action", f"tool: {item['tool']}")
        case "collabAgentToolCall":
            yield Block("action", " ".join(["sub-agent:", item["tool"], *item.get("receiverThreadIds", ())]))
        case "imageView":
            yield Block("action", f"view: {item['path']}")
        case "enteredReviewMode":
            yield Block("action", f"review: {item['review']}")


def closing(item: Json, detail: Detail) -> Iterator[Block]:
    """The rest, once it has ended."""
    status = item.get("status")
    match item["type"]:
        case "userMessage":
            yield Block("prompt", "\n".join(map(_input_text, item["content"])))
        case "agentMessage" | "plan":
            yield Block("answer", item["text"])
        case "exitedReviewMode":
            yield Block("answer", item["review"])
        case "reasoning":
            if detail is Detail.FULL and (text := "\n".join(item.get("summary") or item.get("content") or ())):
                yield Block("reasoning", text)
        case "commandExecution":
            yield from _output(item.get("aggregatedOutput"), detail)
            if status != "completed":
                code = item.get("exitCode")
                yield Block("output", _status_text(status) if code is None else f"exit status {code}")
        case "fileChange":
            for change in item["changes"]:
                outcome = "" if status == "completed" else f" ({_status_text(status)})"
                yield Block("action", change_heading(change) + outcome)
                if detail > Detail.BRIEF and change["diff"]:
                    yield Block("diff", change_diff(change))
        case "mcpToolCall" | "dynamicToolCall":
            yield from _output(json.dumps(item["arguments"], ensure_ascii=False) if item["arguments"] else "", detail)
            parts = (item.get("result") or {}).get("content") or item.get("contentItems") or ()
            yield from _output("\n".join(map(_input_text, parts)), detail)
            if status != "completed":
                cause = (item.get("error") or {}).get("message")
                yield Block("output", f"failed: {cause}" if cause else _status_text(status))
        case "webSearch":
            yield Block("action", f"search: {item['query']}")
        case "imageGeneration":
            yield Block("action", f"image: {item.get('savedPath') or status}")
        case "contextCompaction":
            yield Block("note", "(the context was compacted)")


def change_heading(change: Json) -> str:
    kind, moved_to = change["kind"]["type"], change["kind"].get("move_path")
    if moved_to:
        return f"move: {change['path']} to {moved_to}"
    return f"{'edit' if kind == 'update' else kind}: {change['path']}"


def change_diff(change: Json) -> str:
    """The protocol gives the hunks of an edited file, and the whole text of an added or deleted one."""
    sign = {"add": "+", "delete": "-"}.get(change["kind"]["type"], "")
    return sign + str(change["diff"]).removesuffix("\n").replace("\n", f"\n{sign}")


def error_text(error: Json | None) -> str:
    return with_details(error["message"], error.get("additionalDetails")) if error else "turn failed"


def with_details(message: str, details: str | None) -> str:
    return f"{message} ({details})" if details else message


def _status_text(status: object) -> str:
    return "not finished" if status == "inProgress" else str(status)


def _input_text(part: Json) -> str:
    if "text" in part:
        return str(part["text"])
    return f"[{' '.join(filter(None, (part.get('type'), part.get('path') or part.get('name'))))}]"


def _output(text: str | None, detail: Detail) -> Iterator[Block]:
    if detail is Detail.BRIEF or not (text := (text or "").rstrip("\r\n")):
        return
    tail = "\n".join(text[-_TAIL_CHARACTERS:].split("\n")[-_TAIL_LINES:])
    if detail is Detail.NORMAL and len(tail) < len(text):
        text = f"[... {len(text) - len(tail):,} characters before this]\n{tail}"
    yield Block("output", text)
