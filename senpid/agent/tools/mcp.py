"""The tools of MCP servers, as tools of ours.

A server runs outside the sandbox, so the only guard on what it does is whether it is called.
"""

import functools
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from senpid.agent.items import McpResult, McpToolCall
from senpid.agent.mcp.failure import McpFailure
from senpid.agent.mcp.server import McpServer
from senpid.agent.model.api import Json, ToolSpec
from senpid.agent.sandbox.access import Right
from senpid.agent.sandbox.files import MAX_PATH_CHARS
from senpid.agent.sandbox.paths import real
from senpid.agent.settings import ReadOnly
from senpid.agent.text import clip
from senpid.agent.tools.base import Declined, Refused, Tool, ToolContext, ToolError

_MAX_NAME = 64  # the model APIs' limit, as is the alphabet
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


def mcp_tools(servers: Iterable[McpServer]) -> Iterator[Tool[Any]]:
    for server in servers:
        for name, listed in server.tools.items():
            schema = {"type": "object", "properties": {}} | listed["inputSchema"]
            offered = ToolSpec(_function_name(server.name, name), listed.get("description", ""), schema)
            yield Tool(offered, dict, functools.partial(_call, server, listed))


def _function_name(server: str, tool: str) -> str:
    name = f"mcp__{server}__{tool}"
    if len(name) <= _MAX_NAME and not _NOT_IN_NAMES.search(name) and "__" not in server:
        return name
    checksum = zlib.crc32(f"{server}\0{tool}".encode())  # keeps names apart that would now look alike
    return f"{_NOT_IN_NAMES.sub('_', name)[: _MAX_NAME - 9]}_{checksum:08x}"


async def _call(server: McpServer, tool: Json, context: ToolContext, arguments: Json) -> str:
    name = tool["name"]
    item = McpToolCall(server.name, name, arguments)
    with context.showing(item):
        await _get_approval(context, server, tool, item)
        try:
            result = await server.call(name, arguments)
        except McpFailure as failure:
            raise ToolError(str(failure)) from None
        item.result = McpResult(result.get("content", []), result.get("structuredContent"))
        text = clip(_as_text(item.result), context.agent.tool_output_limit)
        if result.get("isError"):
            raise ToolError(text)
        item.status = "completed"
        return text


async def _get_approval(context: ToolContext, server: McpServer, tool: Json, item: McpToolCall) -> None:
    """Return only if the call needs no approval, or has it."""
    reason = _why_ask(context, server, tool, item.arguments)
    # With the reason in it, an answer for the session does not carry over into read-only mode, or to a secret.
    subject = (server.name, item.tool, reason)
    if reason is None or subject in context.session.approved:
        return
    if not context.settings.may_ask_about_mcp:
        raise Refused(reason)
    decision = await context.host.approve(item, reason)
    if decision == "acceptForSession":
        context.session.approved.add(subject)
    elif decision != "accept":
        raise Declined


def _why_ask(context: ToolContext, server: McpServer, tool: Json, arguments: Json) -> str | None:
    settings, mode = context.settings, server.config.approval_mode(tool["name"])
    only_reads = tool.get("annotations", {}).get("readOnlyHint") is True
    if mode != "prompt" and not settings.confined and settings.approval == "never":
        return None
    if settings.confined and (secret := _hidden_path(context, server, arguments)):
        return f"it names {secret}, which the sandbox hides"
    if isinstance(settings.sandbox, ReadOnly) and not only_reads:
        return "it may change things, and this thread is read-only"
    if mode == "prompt":
        return "the config says to ask"
    return None if only_reads or mode == "approve" else "it may change things outside the sandbox"


def _hidden_path(context: ToolContext, server: McpServer, arguments: Json) -> Path | None:
    """A hidden file that any argument names, counted from any folder that the server is likely to start at."""
    access = context.access()
    folders = {real(os.path.expanduser(name)) for name in ("~", *server.config.args)} | {real(context.settings.cwd)}
    folders = {folder for folder in folders if os.path.isdir(folder) and access.tool_right(folder) is not Right.NONE}
    for text in _short_strings(arguments):
        name = os.path.expanduser(unquote(text[7:]) if text.startswith("file://") else text)
        for path in (os.path.join(folder, name) for folder in folders):
            if os.path.exists(path) and access.tool_right(real(path)) is Right.NONE:
                return real(path)
    return None


def _short_strings(arguments: Json) -> set[str]:
    found = set()
    values: list[object] = [arguments]
    while values:
        value = values.pop()
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and len(value) <= MAX_PATH_CHARS and "\0" not in value:
            found.add(value.strip())
    return found


def _as_text(result: McpResult) -> str:
    parts = [
        block.get("resource", block).get("text", block.get("uri", f"[{block['type']} that cannot be shown]"))
        for block in result.content
    ]
    if not parts and result.structured_content is not None:
        return msgspec.json.encode(result.structured_content).decode()
    return "\n".join(parts) or "(no output)"
