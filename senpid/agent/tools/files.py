"""The tools that read and change files."""

import asyncio
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from senpid.agent import edits
from senpid.agent.diff import hunks, split_lines
from senpid.agent.items import Change, ChangeKind, CommandExecution, FileChange, ReadAction
from senpid.agent.sandbox import files
from senpid.agent.sandbox.access import Right
from senpid.agent.sandbox.git import repository_root
from senpid.agent.sandbox.paths import real
from senpid.agent.text import clip
from senpid.agent.tools.base import PATH, Tool, ToolContext, ToolError, parameter, spec

_Count = Annotated[int, Meta(ge=0)]


class _Read(Struct):
    path: str
    offset: _Count | None = None
    limit: _Count | None = None


class _Edit(Struct):
    path: str
    old_text: str
    new_text: str
    replace_all: bool | None = None


class _Write(Struct):
    path: str
    content: str


class _Delete(Struct):
    path: str


def _locate(context: ToolContext, path: str) -> Path:
    located = Path(context.settings.cwd, os.path.expanduser(path))
    context.visited.append(located)
    return located


async def _read(context: ToolContext, arguments: _Read) -> str:
    path = _locate(context, arguments.path)
    command = shlex.join(["read_file", arguments.path])
    item = CommandExecution(command, context.settings.cwd, [ReadAction(command, path.name, str(path))])
    with context.showing(item), context.finding(arguments.path):
        target = files.readable(path, context.access())
        item.aggregated_output = await asyncio.to_thread(_excerpt, target, arguments, context.session.tool_output_limit)
        item.status, item.exit_code = "completed", 0
        return item.aggregated_output


def _excerpt(path: Path, arguments: _Read, budget: int) -> str:
    lines = split_lines(edits.plain(edits.decode(files.load(path).data)))
    start = max((arguments.offset or 1) - 1, 0)
    shown: list[str] = []
    room = budget
    for line in lines[start : start + (arguments.limit or len(lines))]:
        room -= len(line)
        if room < 0 and shown:
            break
        shown.append(clip(line, budget))
    end = start + len(shown)
    if not shown:
        return f"[the file has {len(lines)} lines]"
    more = f"[lines {start + 1}-{end} of {len(lines)}; go on with offset {end + 1}]" if end < len(lines) else ""
    return "".join(shown) + more


async def _edit(context: ToolContext, arguments: _Edit) -> str:
    def edited(text: str | None) -> str:
        if text is None:
            raise FileNotFoundError
        return edits.substitute(text, arguments.old_text, arguments.new_text, bool(arguments.replace_all))

    with context.finding(arguments.path):
        return await _change(context, arguments.path, edited)


async def _write(context: ToolContext, arguments: _Write) -> str:
    return await _change(context, arguments.path, lambda text: edits.rewrite(text or "", arguments.content))


async def _delete(context: ToolContext, arguments: _Delete) -> str:
    def deleted(text: str | None) -> None:
        if os.path.islink(_locate(context, arguments.path)):
            raise ToolError(f"{arguments.path} is a symlink; remove it with the shell")
        if text is None:
            raise FileNotFoundError

    with context.finding(arguments.path):
        return await _change(context, arguments.path, deleted)


async def _change(context: ToolContext, name: str, transform: Callable[[str | None], str | None]) -> str:
    """Turn a file's text into another, where None stands for no file."""
    access = context.access()
    path = files.readable(_locate(context, name), access)
    before, after, change = await asyncio.to_thread(_prepare, path, transform)
    if before and before.data == after:
        return f"{name} already has that content."
    item = FileChange([change])
    with context.showing(item):
        beyond = None if access.tool_right(path) is Right.WRITE else f"the sandbox does not let it write {path}"
        if beyond or context.settings.approval == "untrusted":
            await context.get_approval(item, path, beyond)
        files.store(path, before, after)  # not in a thread, where an interrupt would leave the outcome unknown
        item.status = "completed"
    cwd = real(context.settings.cwd)
    recording = asyncio.create_task(
        asyncio.to_thread(context.diff.record, repository_root(cwd) or cwd, path, before, after)
    )
    try:
        await asyncio.shield(recording)
    finally:
        context.host.diff_updated(await recording)
    return f"{_DONE[change.kind.type]} {name}."


_DONE = {"add": "Created", "delete": "Deleted", "update": "Updated"}


def _prepare(
    path: Path, transform: Callable[[str | None], str | None]
) -> tuple[files.Snapshot | None, bytes | None, Change]:
    str(path).encode()  # a link can lead to a name that is not UTF-8, which no client could be told
    try:
        before = files.load(path)
    except FileNotFoundError:
        before = None
    if before and not before.mode & 0o222:
        raise ToolError(f"{path} is marked read-only")
    old = edits.decode(before.data) if before else None
    new = transform(old)
    after = None if new is None else new.encode()
    if after and (len(after) > files.MAX_FILE_BYTES or b"\0" in after):
        raise ToolError(f"the result must be text of at most {files.MAX_FILE_BYTES >> 20} MiB")
    if old is not None and new is not None:
        return before, after, Change(str(path), ChangeKind("update"), hunks(old, new))
    return before, after, Change(str(path), ChangeKind("add" if old is None else "delete"), new or old or "")


READ_FILE = Tool(
    spec(
        "read_file",
        "Read a text file.",
        {"path": PATH},
        {
            "offset": parameter("integer", "First line, from 1"),
            "limit": parameter("integer", "Number of lines"),
        },
    ),
    _Read,
    _read,
)
EDIT_FILE = Tool(
    spec(
        "edit_file",
        "Change a file by replacing some of its text.",
        {
            "path": PATH,
            "old_text": parameter("string", "Copied exactly from the file, where it must occur once"),
            "new_text": parameter("string", "What replaces it"),
        },
        {"replace_all": parameter("boolean", "Replace every occurrence")},
    ),
    _Edit,
    _edit,
)
WRITE_FILE = Tool(
    spec(
        "write_file",
        "Create or overwrite a text file.",
        {"path": PATH, "content": parameter("string", "The whole text")},
    ),
    _Write,
    _write,
)
DELETE_FILE = Tool(spec("delete_file", "Delete a text file.", {"path": PATH}), _Delete, _delete)
