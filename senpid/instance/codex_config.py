"""What senpid needs to know of Codex's own config: which variables Codex reads from its environment."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from senpid.errors import ConfigError
from senpid.instance.files import read_text

_NAMING_KEYS = ("env_key", "bearer_token_env_var", "env_vars", "env_http_headers")
_OWN_CREDENTIALS = ("CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "OPENAI_API_KEY", "OPENAI_BASE_URL")
_AWS_CREDENTIALS = ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK")


class NamedVariables(NamedTuple):
    wanted: tuple[str, ...]  # names and patterns
    credentials: tuple[str, ...]  # those that say whose account a turn uses


def codex_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("CODEX_HOME") or os.path.join(environ.get("HOME", "/"), ".codex"))


def named_variables(environ: Mapping[str, str]) -> NamedVariables:
    config = _read(codex_home(environ) / "config.toml")
    providers = _table(config.get("model_providers"))
    chosen = {str(_table(layer).get("model_provider")) for layer in (config, *_table(config.get("profiles")).values())}
    wanted = {name for table in (providers, _table(config.get("mcp_servers"))) for name in _named_in(table.values())}
    credentials = {*_OWN_CREDENTIALS, *_named_in(provider for key, provider in providers.items() if key in chosen)}
    if any("bedrock" in name for name in (*chosen, *providers)) or any(
        "aws" in _table(each) for each in providers.values()
    ):
        wanted.add("AWS_*")
        credentials.update(_AWS_CREDENTIALS)
    return NamedVariables(tuple(sorted(wanted)), tuple(sorted(credentials)))


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(read_text(path, "Codex config"))
    except (ConfigError, ValueError, RecursionError):
        return {}  # Codex reports what is wrong with its own config


def _named_in(entries: Any) -> Iterator[str]:
    for entry in entries:
        for value in map(_table(entry).get, _NAMING_KEYS):
            for named in value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]:
                name = named.get("name") if isinstance(named, dict) else named
                if isinstance(name, str):
                    yield name


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
