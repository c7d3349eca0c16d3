"""The model's key and secret headers, read afresh each time so that they can be rotated."""

import os
from collections.abc import Mapping
from pathlib import Path

from senpid.agent.host import TurnFailure
from senpid.errors import describe
from senpid.instance.agent_config import ModelConfig


def key_file(config: ModelConfig, config_file: Path) -> Path | None:
    return config_file.parent / os.path.expanduser(config.api_key_file) if config.api_key_file else None


def read_key(config: ModelConfig, config_file: Path) -> str | None:
    if path := key_file(config, config_file):
        source, hint = str(path), "put the key alone in that file"
        try:
            key = path.read_text("utf-8-sig", "replace").strip()
        except OSError as error:
            message = f"cannot read the model's key: {describe(error)}"
            raise TurnFailure("unauthorized", message, f"check api_key_file in {config_file}") from None
    elif config.api_key_env:
        source, hint = f"${config.api_key_env}", "export it and run `senpid restart`, or use api_key_file"
        key = os.environ.get(config.api_key_env, "").strip()
    else:
        return None
    if not key:
        raise TurnFailure("unauthorized", f"the model's key is missing: {source} is empty", hint)
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise TurnFailure("unauthorized", f"{source} is not one word of ASCII, so it is not a key", hint)
    return key


def headers_from_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """As in Codex, a header whose variable is empty is left out."""
    headers = {header: value for header, name in variables.items() if (value := os.environ.get(name, "").strip())}
    for header, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise TurnFailure("unauthorized", f"${variables[header]} is not one line of ASCII, so it is not a header")
    return headers
