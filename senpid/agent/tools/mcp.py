"""The tools of MCP servers, as tools of ours.

A server runs outside the sandbox, so the only guard on what it does is whether it is called.
"""

import base64
import functools
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from senpid.agent.images import as_data_url
from senpid.agent.items import McpResult, McpToolCall
from senpid.agent.mcp.failure import McpFailure
from senpid.agent.mcp.server import McpServer
from senpid.agent.model.api import ToolSpec
from senpid.agent.sandbox.access import Right
from senpid.agent.sandbox.files import MAX_PATH_CHARS
from senpid.agent.sandbox.paths import real
from senpid.agent.session import MAX_TOOL_OUTPUT
from senpid.agent.settings import ReadOnly
from senpid.agent.text import CHARS_PER_TOKEN, clip
from senpid.agent.tools.base import Declined, Refused, Tool, ToolContext, ToolError
from senpid.instance.agent_config import McpToolConfig
from senpid.protocol.types import Json

_MAX_IMAGES = 8  # of one result
_MAX_NAME = 64  # the model APIs' limit, as is the alphabet
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


def mcp_tools(servers: Iterable[McpServer]) -> Iterator[Tool[Any]]:
    for server in servers:
        for listed in server.tools.values():
            yield Tool(mcp_spec(server.name, listed), dict, functools.partial(_call, server, listed))


def mcp_spec(server: str, listed: Json) -> ToolSpec:
    return ToolSpec(_function_name(server, listed["name"]), listed.get("description", ""), listed["inputSchema"])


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
        tokens = server.config.tools.get(name, McpToolConfig()).output_token_limit
        limit = min(context.session.tool_output_limit, tokens * CHARS_PER_TOKEN if tokens else MAX_TOOL_OUTPUT)
        text, images = _for_the_model(item.result)
        text = clip(text, limit)
        context.attach_images(f"from {_function_name(server.name, name)}", images)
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


def _for_the_model(result: McpResult) -> tuple[str, list[str]]:
    """Its text, and its images."""
    parts: list[str] = []
    images: list[str] = []
    for block in result.content:
        body = block.get("resource", block)
        if "text" in body:
            parts.append(body["text"])
        elif len(images) < _MAX_IMAGES and (url := _image(body.get("data") or body.get("blob"))):
            images.append(url)
            parts.append("[an image, which follows]")
        else:
            parts.append(body.get("uri", f"[{block['type']} that cannot be shown]"))
    if result.structured_content is not None and not _repeats(result.structured_content, parts):
        details = msgspec.json.encode(result.structured_content).decode()
        for encoded in filter(None, (block.get("data") for block in result.content)):  # some repeat an image here
            details = details.replace(encoded, "[left out]")
        parts.append(details)
    return "\n".join(parts) or "(no output)", images


def _image(encoded: str | None) -> str | None:
    try:
        return as_data_url(base64.b64decode(encoded)) if encoded else None
    except (OSError, ValueError):
        return None


def _repeats(structured: object, parts: list[str]) -> bool:
    """Most servers send the same as text too. Their SDKs put a plain value or a list under one key."""
    values = [_parsed(part) for part in parts]
    inner = next(iter(structured.values())) if isinstance(structured, dict) and len(structured) == 1 else structured
    return bool(parts) and (structured in values or inner in (*parts, *values, parts, values))


def _parsed(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text
