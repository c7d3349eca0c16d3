"""Checks of the built-in agent's MCP servers. Each is started in an empty folder, asked for its tools, and ended."""

import asyncio
import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from senpid.agent.mcp import placement
from senpid.agent.mcp.failure import McpFailure
from senpid.agent.model.api import ToolSpec
from senpid.agent.tools.mcp import mcp_spec
from senpid.instance.agent_config import McpServerConfig
from senpid.instance.backends import BUILTIN
from senpid.manage.doctor.as_backend import run_as_backend
from senpid.manage.doctor.context import Context
from senpid.manage.doctor.findings import FAIL, OK, WARN, Verdict


class _Trial(NamedTuple):
    verdict: Verdict
    tools: list[ToolSpec]


def servers(context: Context) -> Iterator[Verdict]:
    return (trial.verdict for trial in _trials(context))


def offered_tools(context: Context) -> list[ToolSpec]:
    return [tool for trial in _trials(context) for tool in trial.tools]


@functools.lru_cache(1)
def _trials(context: Context) -> list[_Trial]:
    configs = {name: config for name, config in context.settings.config.mcp_servers.items() if config.enabled}

    async def try_all() -> list[_Trial]:
        return await asyncio.gather(*(_try(*each, context.instance.config_file) for each in configs.items()))

    return run_as_backend(context, try_all()) if configs and context.settings.kind is BUILTIN else []


async def _try(name: str, config: McpServerConfig, config_file: Path) -> _Trial:
    try:
        _check_program(config, config_file.parent)
        tools = await _list_tools(name, config, config_file.parent)
    except McpFailure as failure:
        # A project's own server may need that project's files, or the PATH of its shell.
        is_projects = config.cwd == placement.PROJECT or _is_in_project(config)
        message = f"{name} cannot start{' outside a project' * is_projects}: {failure}"
        return _Trial((WARN if is_projects else FAIL, message, f"check [mcp_servers.{name}] in {config_file}"), [])
    if not tools:
        return _Trial((WARN, f"{name} offers no tool", f"check enabled_tools and disabled_tools in {config_file}"), [])
    return _Trial((OK, f"{name} offers {len(tools)} tool{'s' * (len(tools) > 1)}", None), tools)


def _is_in_project(config: McpServerConfig) -> bool:
    command = os.path.expanduser(config.command or "")
    return "/" in command and not os.path.isabs(command) and not config.cwd


def _check_program(config: McpServerConfig, config_folder: Path) -> None:
    folder = placement.stated_folder(config, config_folder)
    if folder and not os.path.isdir(folder):
        raise McpFailure(f"its cwd {folder} is not a folder")
    path = config.env.get("PATH") or os.environ.get("PATH", os.defpath)
    if config.command and "/" not in config.command and not shutil.which(config.command, path=path):
        raise McpFailure(f"{config.command} is not a program on the daemon's PATH")


async def _list_tools(name: str, config: McpServerConfig, config_folder: Path) -> list[ToolSpec]:
    from senpid.agent.mcp.connection import Connection

    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile("w+", errors="replace") as errors:
        place = placement.for_no_thread(config, placement.Folders(config_folder, Path(empty)))
        connection = Connection(config, place, errors)
        try:
            await connection.serve(connected=connection.hang_up)
        except McpFailure as failure:
            errors.seek(0)
            last_words = "".join(errors.read().strip().splitlines()[-1:])[:300]
            for value in config.env.values():
                last_words = last_words.replace(value, "[secret]") if len(value) >= 8 else last_words
            raise McpFailure(f"{failure}; it said: {last_words}" if last_words else str(failure)) from None
    return [mcp_spec(name, listed) for tool, listed in connection.tools.items() if config.offers(tool)]
