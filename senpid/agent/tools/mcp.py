"""The tools of MCP servers, as tools of ours."""

import functools
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from senpid.agent.items import McpError, McpResult, McpToolCall
from senpid.agent.mcp.server import McpFailure, McpServer
from senpid.agent.model.api import Json, ToolSpec
from senpid.agent.text import clip
from senpid.agent.tools.base import Tool, ToolContext, ToolError

_MAX_NAME = 64  # the model APIs' limit, as is the alphabet
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


def mcp_tools(servers: Iterable[McpServer]) -> Iterator[Tool[Any]]:
    for server in servers:
        for name, listed in server.tools.items():
            schema = {"type": "object", "properties": {}} | listed["inputSchema"]
            offered = ToolSpec(_function_name(server.name, name), listed.get("description", ""), schema)
            yield Tool(offered, dict, functools.partial(_call, server, name))


def _function_name(server: str, tool: str) -> str:
    name = f"mcp__{server}__{tool}"
    if len(name) <= _MAX_NAME and not _NOT_IN_NAMES.search(name) and "__" not in server:
        return name
    checksum = zlib.crc32(f"{server}\0{tool}".encode())  # keeps names apart that would now look alike
    return f"{_NOT_IN_NAMES.sub('_', name)[: _MAX_NAME - 9]}_{checksum:08x}"


async def _call(server: McpServer, name: str, context: ToolContext, arguments: Json) -> str:
    item = McpToolCall(server.name, name, arguments)
    with context.showing(item):
        try:
            result = await server.call(name, arguments)
        except McpFailure as failure:
            item.error = McpError(str(failure))
            raise ToolError(str(failure)) from None
        item.result = McpResult(result.get("content", []), result.get("structuredContent"))
        text = clip(_as_text(item.result), context.agent.tool_output_limit)
        if result.get("isError"):
            raise ToolError(text)
        item.status = "completed"
        return text


def _as_text(result: McpResult) -> str:
    parts = [
        block.get("resource", block).get("text", block.get("uri", f"[{block['type']} that cannot be shown]"))
        for block in result.content
    ]
    if not parts and result.structured_content is not None:
        return msgspec.json.encode(result.structured_content).decode()
    return "\n".join(parts) or "(no output)"
