"""A thread as a row, and the words in it. All the text of a row is one line, and safe to print."""

import json
import os
import re
from contextlib import suppress
from typing import NamedTuple

from senpid.instance.text import printable
from senpid.jobs import inbox
from senpid.jobs.overview import BUSY
from senpid.protocol.types import Json

_SHELL = re.compile(r"""(\$ )?\S*/\w*sh -l?c (['"]?)(.*?)\2?""", re.DOTALL)
_WORKTREE = re.compile(r".*/senpid-worktrees/[^/]+/([^/]+)-[0-9a-f]{8}/[^/]+(.*)")
_STEPS = {
    "commandExecution": "$ {}",
    "fileChange": "editing {}",
    "mcpToolCall": "calling {}",
    "dynamicToolCall": "calling {}",
    "collabAgentToolCall": "with a sub-agent",
    "webSearch": "searching {}",
    "agentMessage": "writing",
    "plan": "planning",
    "contextCompaction": "compacting",
}
_ASKS = {"command": "run {}?", "file_change": "{}?", "permissions": "grant {}?"}
_MAX_CHARACTERS = 300


class Row(NamedTuple):
    instance: str
    id: str
    state: str
    title: str
    cwd: str
    since: float  # when it came to be in this state
    step: str = ""
    tokens: int | None = None
    approval: Json | None = None  # the oldest that it waits for

    @property
    def key(self) -> tuple[str, str]:
        return self.instance, self.id

    @property
    def is_busy(self) -> bool:
        return self.state in BUSY

    def matches(self, words: list[str]) -> bool:
        """`words` are in folded case."""
        text = f"{self.title} {self.cwd} {self.state} {self.instance}".casefold()
        return all(word in text or self.id.endswith(word) for word in words)

    @property
    def rank(self) -> tuple[int, float]:
        """Those that have waited longest for a person come first. The others follow, the latest first."""
        if self.approval:
            return 0, self.since
        return {"waiting": 1, "working": 2}.get(self.state, 3), -self.since


def of_live(instance: str, thread: Json, approvals: list[Json]) -> Row:
    """From the supervisor's view of it."""
    approval, cwd = next(iter(approvals), None), thread["cwd"] or ""
    since = approval["since"] if approval else thread["since"] or 0.0
    step = _request(approval) if approval else _step(thread)
    step = one_line(step.replace(f"{cwd}/", "") if len(cwd) > 1 else step)
    title = one_line(thread["title"])
    return Row(instance, thread["id"], thread["state"], title, cwd, since, step, thread["tokens"], approval)


def of_stored(instance: str, thread: Json) -> Row:
    title = one_line(thread.get("name") or thread.get("preview") or "")
    state = "failed" if thread["state"] == "failed" else "idle"  # a busy one has a live row too
    return Row(instance, thread["id"], state, title, thread["cwd"], thread["updatedAt"])


def _request(approval: Json) -> str:
    request = inbox.request_of(approval)
    command = request.params.get("command")
    return _ASKS.get(request.kind, "{}").format(_unwrapped(command) if command else request.summary)


def _step(thread: Json) -> str:
    step, ending = thread["step"] or {"type": None, "text": ""}, thread["ending"]
    if thread["until"]:
        return f"usage limit, until {inbox.clock_time(thread['until'])}"
    if thread["state"] in BUSY:
        return _STEPS.get(step["type"], "thinking").format(_unwrapped(step["text"]))
    if ending and ending["status"] == "failed" and ending["message"]:
        return _cause(ending["message"])
    return ending["status"] if ending else ""


def _cause(message: str) -> str:
    """Codex passes on the whole JSON body of a model server's refusal."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(message)["error"]["message"])
    return message


def _unwrapped(command: str) -> str:
    """Without the shell that runs it, which would fill the column."""
    return found[3] if (found := _SHELL.fullmatch(command[:_MAX_CHARACTERS])) else command


def one_line(text: str) -> str:
    return printable(" ".join(text[:_MAX_CHARACTERS].split()))


def folder(cwd: str) -> str:
    """Short. A job's worktree goes by the name of its repository."""
    if found := _WORKTREE.fullmatch(cwd):
        return one_line(f"{found[1]}{found[2]} (worktree)")
    return from_home(cwd)


def from_home(cwd: str) -> str:
    home = os.path.expanduser("~")
    return one_line(f"~{cwd.removeprefix(home)}" if f"{cwd}/".startswith(f"{home}/") else cwd)


def age(seconds: float) -> str:
    for unit, size in (("y", 365 * 86400), ("w", 7 * 86400), ("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(int(seconds), 0)}s"


def amount(number: float | None, units: tuple[str, ...] = ("", "k", "M", "G"), base: int = 1000) -> str:
    """In at most four characters."""
    if not number:
        return ""
    for unit in units:
        if number < 999.5 or unit == units[-1]:
            break
        number /= base
    return f"{number:.1f}{unit}" if unit and number < 9.95 else f"{number:.0f}{unit}"


def size(count: int | None) -> str:
    return amount(count, ("", "K", "M", "G"), 1024)
