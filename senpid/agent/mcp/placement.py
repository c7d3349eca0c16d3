"""In which folder an MCP server runs, and with which variables.

A server runs outside the sandbox. In a project's folder, or with the PATH of a shell in it, `python -m`,
`npx` and the like would run files that the model wrote. So a server gets the thread's folder and
environment only if the user trusts that project, or asked for it with `cwd = "."`.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from senpid.agent.launch import TREE_VARIABLE
from senpid.agent.sandbox.git import repository_root
from senpid.instance.agent_config import McpServerConfig

PROJECT = "."
_INHERITED = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")


class Placement(NamedTuple):
    """Threads share a server for as long as this is the same for them."""

    cwd: str = ""
    environment: frozenset[tuple[str, str]] = frozenset()


class Folders(NamedTuple):
    config: Path
    empty: Path  # which no thread can write


def for_no_thread(config: McpServerConfig, folders: Folders) -> Placement:
    return _placement(config, stated_folder(config, folders.config) or str(folders.empty), os.environ, {})


def for_thread(
    config: McpServerConfig, folders: Folders, cwd: str, environment: Mapping[str, str], trusted: bool
) -> Placement:
    stated = stated_folder(config, folders.config)
    if trusted or config.cwd == PROJECT:
        return _placement(config, stated or cwd, environment, environment)
    project = str(repository_root(Path(cwd)) or cwd)
    harmless = {name: value for name, value in environment.items() if name not in _INHERITED and project not in value}
    return _placement(config, stated or str(folders.empty), os.environ, harmless)


def stated_folder(config: McpServerConfig, config_folder: Path) -> str | None:
    return str(config_folder / os.path.expanduser(config.cwd)) if config.cwd not in (None, "", PROJECT) else None


def _placement(config: McpServerConfig, cwd: str, inherited: Mapping[str, str], passed: Mapping[str, str]) -> Placement:
    if config.url:
        return Placement()
    environment = _only(_INHERITED, inherited) | config.env
    environment |= _only(config.passed_variables, os.environ) | _only(config.passed_variables, passed)
    return Placement(cwd, frozenset((environment | _only((TREE_VARIABLE,), os.environ)).items()))


def _only(names: tuple[str, ...], environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[name] for name in names if name in environment}
