"""Middleware for the SDK's client, which would refuse a whole list for one odd tool, or a result for one block."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from mcp import types
from mcp.shared.exceptions import MCPError

from senpid.agent.model.schemas import as_object
from senpid.protocol.types import Json

log = logging.getLogger(__name__)

# Some older servers never answer this first question. A new one that was only slow is asked it again.
DISCOVER_SECONDS = 1.0


async def lenient(message: Any, send: Callable[[Any], Awaitable[Json]]) -> Json:
    result = await send(message)
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        return result | {"tools": [tool for each in result["tools"] if (tool := _tool(each))]}
    if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
        blocks = result.get("content") or []
        result = result | {"content": [_block(each) for each in (blocks if isinstance(blocks, list) else [blocks])]}
        if not isinstance(result.get("structuredContent"), dict | None):
            result["structuredContent"] = {"result": result["structuredContent"]}
    return result


class DiscoverTimeout:
    """For a server on stdio. An error in place of its first answer makes the SDK go on to the older handshake."""

    def __init__(self) -> None:
        self._asked = False

    async def __call__(self, message: Any, send: Callable[[Any], Awaitable[Json]]) -> Json:
        if self._asked or message.method != "server/discover":
            return await send(message)
        self._asked = True
        with anyio.move_on_after(DISCOVER_SECONDS):
            return await send(message)
        raise MCPError(types.REQUEST_TIMEOUT, "no answer to server/discover")


def _tool(listed: Any) -> Json | None:
    """Each member that is in order, and a usable schema in any case."""
    if not isinstance(listed, dict) or not isinstance(listed.get("name"), str):
        log.warning("an MCP server lists a tool with no name, which is left out")
        return None
    schema = listed.get("inputSchema")
    schema = as_object(schema if isinstance(schema, dict) else {})
    properties = {name: each if isinstance(each, dict) else {} for name, each in schema["properties"].items()}
    tool = {"name": listed["name"], "inputSchema": schema | {"properties": properties}}
    others = {key: value for key, value in listed.items() if key not in tool}
    if isinstance(output := others.get("outputSchema"), dict) and output != as_object(output):
        del others["outputSchema"]  # older protocols allow only an object's, and no result is checked against it
    if _is_valid(types.Tool, tool | others):
        return tool | others
    return tool | {key: value for key, value in others.items() if _is_valid(types.Tool, tool | {key: value})}


def _block(block: Any) -> Json:
    if isinstance(block, dict) and "type" in block and _is_valid(types.CallToolResult, {"content": [block]}):
        return block
    text = block.get("text") if isinstance(block, dict) else block
    return {"type": "text", "text": "[a part of the result that cannot be read]" if text is None else str(text)}


def _is_valid(kind: type[types.Tool | types.CallToolResult], value: Json) -> bool:
    try:
        kind.model_validate(value)
    except ValueError:
        return False
    return True
