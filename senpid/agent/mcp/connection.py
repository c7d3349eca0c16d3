"""One connection to an MCP server, through the official SDK. Importing this module is slow."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Awaitable, Callable
from typing import Any, TextIO

import anyio
import httpx2
from mcp import Client, types
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from senpid import __version__
from senpid.agent.mcp import leniency
from senpid.agent.mcp.failure import McpFailure
from senpid.agent.mcp.placement import Placement
from senpid.agent.model.key import headers_from_environment
from senpid.errors import describe
from senpid.instance.agent_config import McpServerConfig
from senpid.protocol.types import Json

_MAX_PAGES = 100


class Connection:
    """`errors` is the file for a server's stderr, in place of our own."""

    def __init__(self, config: McpServerConfig, place: Placement, errors: TextIO | None = None) -> None:
        self.tools: dict[str, Json] = {}
        self.resources: list[Json] = []
        self.templates: list[Json] = []
        self.lost = False
        self._config = config
        self._place = place
        self._errors = errors
        self._client: Client | None = None
        self._news = asyncio.Event()  # the tools changed, or the connection is lost

    async def serve(self, connected: Callable[[], None]) -> None:
        """Connect, and keep the list of tools current until the connection is lost."""
        seconds = self._config.startup_seconds
        try:
            with anyio.fail_after(seconds) as startup:
                async with contextlib.AsyncExitStack() as stack:
                    client = self._client = await self._open(stack)
                    listener = await stack.enter_async_context(anyio.create_task_group())
                    stack.callback(listener.cancel_scope.cancel)
                    listener.start_soon(self._listen, client)
                    await self._list_tools(client)
                    if client.server_capabilities.resources:
                        with contextlib.suppress(MCPError, ValueError):
                            self.resources = await _all_pages(client.list_resources, "resources")
                            self.templates = await _all_pages(client.list_resource_templates, "resourceTemplates")
                    startup.deadline = float("inf")
                    connected()
                    while await self._news.wait() and not self.lost:
                        self._news.clear()
                        with anyio.move_on_after(seconds):
                            await self._list_tools(client)
        except TimeoutError:
            raise McpFailure(f"it did not start within {seconds:g} seconds") from None
        except Exception as error:  # whatever a server does, it fails alone
            raise McpFailure(self._explain(error)) from None

    def hang_up(self) -> None:
        """Make `serve` return."""
        self.lost = True
        self._news.set()

    async def call(self, tool: str, arguments: Json) -> Json:
        assert self._client
        try:
            with anyio.fail_after(self._config.tool_timeout_sec):
                return _as_json(await self._client.call_tool(tool, arguments))
        except TimeoutError:
            raise McpFailure(f"{tool} gave no result within {self._config.tool_timeout_sec:g} seconds") from None
        except Exception as error:
            if isinstance(error, ConnectionClosedError | SessionNotFoundError):
                self.hang_up()
            raise McpFailure(self._explain(error)) from None

    async def _open(self, stack: contextlib.AsyncExitStack) -> Client:
        if problem := self._config.unsupported:
            raise McpFailure(problem)
        try:
            return await stack.enter_async_context(await self._new_client(stack, "auto"))
        except* MCPError:
            pass  # some older servers exit when they are asked for their versions
        return await stack.enter_async_context(await self._new_client(stack, "legacy"))

    async def _new_client(self, stack: contextlib.AsyncExitStack, mode: str) -> Client:
        config = self._config
        middleware: list[Any] = [leniency.lenient]
        if config.url:
            timeout = httpx2.Timeout(config.startup_seconds, read=None)
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=self._headers(), timeout=timeout))
            transport = streamable_http_client(config.url, http_client=http)
        else:
            parameters = StdioServerParameters(
                command=os.path.expanduser(config.command or ""),
                args=list(config.args),
                cwd=self._place.cwd,
                env=dict(self._place.environment),
            )
            transport = stdio_client(parameters, self._errors or sys.stderr)
            middleware.append(leniency.DiscoverTimeout())
        return Client(
            transport,
            mode=mode,
            client_info=types.Implementation(name="senpid", version=__version__),
            message_handler=self._hear,
            middleware=middleware,
            validate_tool_results=False,  # many servers declare an output schema, and then send only text
            cache=None,
        )

    def _headers(self) -> dict[str, str]:
        headers = self._config.http_headers | headers_from_environment(self._config.env_http_headers)
        if variable := self._config.bearer_token_env_var:
            if not self._token():
                raise McpFailure(f"${variable} is empty; export it and run `senpid restart`")
            headers["Authorization"] = f"Bearer {self._token()}"
        return headers

    async def _listen(self, client: Client) -> None:
        """Since protocol 2026-07-28, a server tells of new tools only on a stream that was opened for that."""
        tools = client.server_capabilities.tools
        pause = 1.0
        while tools and tools.list_changed:
            try:
                async with client.listen(tools_list_changed=True) as changes:
                    self._news.set()  # for a change before the stream was open
                    async for _ in changes:
                        self._news.set()
            except (SubscriptionLost, TimeoutError):
                pass
            except (ListenNotSupportedError, MCPError):
                return
            await anyio.sleep(pause)
            pause = min(2 * pause, 60)

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._news.set()

    async def _list_tools(self, client: Client) -> None:
        if client.server_capabilities.tools:
            self.tools = {tool["name"]: tool for tool in await _all_pages(client.list_tools, "tools")}

    def _token(self) -> str:
        return os.environ.get(self._config.bearer_token_env_var or "", "").strip()

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text = describe(error) if isinstance(error, OSError) else str(error) or type(error).__name__
        passed = (os.environ.get(name, "").strip() for name in self._config.env_http_headers.values())
        for secret in filter(None, (self._token(), *self._config.http_headers.values(), *passed)):
            text = text.replace(secret, "[secret]")
        return text


async def _all_pages(fetch: Callable[..., Awaitable[Any]], key: str) -> list[Json]:
    found, cursor = [], None
    for _ in range(_MAX_PAGES):
        page = _as_json(await fetch(cursor=cursor))
        found += page[key]
        if not (cursor := page.get("nextCursor")):
            break
    return found


def _as_json(result: types.Result) -> Json:
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)
