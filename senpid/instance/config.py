"""The config file."""

import os
import re
import typing
from itertools import islice
from pathlib import Path

import msgspec

from senpid.errors import ConfigError
from senpid.instance.agent_config import McpServerConfig, ModelConfig, NamedModelConfig, Permissions
from senpid.instance.files import read_text
from senpid.protocol.types import Json

SNAPSHOT_VARIABLE = "SENPID_CONFIG_SNAPSHOT"

# What Codex and other programs call some of our keys.
_OTHER_NAMES = {
    "api_key": "api_key_env",
    "env_key": "api_key_env",
    "headers": "http_headers",
    "max_tokens": "max_output_tokens",
    "model": "name",
    "model_providers": "models",
    "wire_api": "api",
}


class InstanceConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An `[instances.NAME]` table, or the flags of `start`. None means that it says nothing."""

    backend: str | None = None
    command: list[str] | None = None
    listen: list[str] | None = None
    ws_auth: str | None = None
    idle_timeout: str | None = None
    thread_idle_timeout: str | None = None
    hang_timeout: str | None = None
    start_timeout: str | None = None
    notify: list[str] | None = None
    client_env: bool | None = None
    env: dict[str, str] | None = None
    pass_env: list[str] | None = None
    env_file: str | None = None


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    instances: dict[str, InstanceConfig] = {}
    model: ModelConfig = msgspec.field(default_factory=ModelConfig)
    models: dict[str, NamedModelConfig] = {}
    permissions: Permissions = msgspec.field(default_factory=Permissions)
    mcp_servers: dict[str, McpServerConfig] = {}

    def __post_init__(self) -> None:
        if (name := self.model.name) in self.models:
            raise ValueError(f"[models.{name}] has the name of the model in [model]; call that table something else")

    @property
    def all_models(self) -> list[ModelConfig]:
        return [self.model, *self.models.values()]


def load_config(path: Path) -> Config:
    """The config in that file; the defaults if there is no file."""
    return msgspec.convert(load_tables(path), Config)


def parse_config(text: str, path: Path) -> Config:
    return msgspec.convert(_checked_tables(text, path), Config)


def load_tables(path: Path) -> Json:
    """What that file says, once it is known to make a Config."""
    return _checked_tables(read_text(path, "config file"), path) if path.exists() else {}


def _checked_tables(text: str, path: Path) -> Json:
    import tomllib

    try:
        tables = tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{path}: not valid TOML: it is nested too deeply") from None
    except ValueError as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None
    if _holds_nul(tables):
        raise ConfigError(f"{path}: no setting can hold the character \\u0000: remove it")
    try:
        msgspec.convert(tables, Config)
    except msgspec.ValidationError as error:
        keys, fault = _find_fault(tables, Config) or ([], str(error))
        name = ".".join(key for key in keys if isinstance(key, str))
        raise ConfigError(f"{path}{_line_of(keys, text)}: {name!r}: {fault}" if keys else f"{path}: {fault}") from None
    return tables


def snapshot_of(tables: Json) -> str:
    """For the built-in backend, so that an edit takes effect at `reload` and a bad one cannot break a wake.

    It holds no default, since the backend can be of another release.
    """
    instances = {name: table | {"env": {}} for name, table in tables.get("instances", {}).items()}
    return msgspec.json.encode(tables | {"instances": instances}).decode()


def take_snapshot() -> Config | None:
    """The config that the supervisor handed us. It leaves the environment, which commands inherit."""
    snapshot = os.environ.pop(SNAPSHOT_VARIABLE, None)
    return msgspec.json.decode(snapshot, type=Config) if snapshot else None


def _holds_nul(tables: object) -> bool:
    values = [tables]
    while values:
        value = values.pop()
        if isinstance(value, dict | list):
            values += [*value, *value.values()] if isinstance(value, dict) else value
        elif isinstance(value, str) and "\0" in value:
            return True
    return False


def _find_fault(value: object, expected: object) -> tuple[list[str | int], str] | None:
    """The keys and positions that lead to the first bad value, and what is wrong. msgspec leaves out table names."""
    try:
        msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        fault = _in_toml_words(str(error))
    else:
        return None
    if choices := _choices_in(expected):
        return [], f"{value!r} is not one of {', '.join(choices)}"
    if isinstance(value, list) and typing.get_origin(expected) is tuple:
        for position, item in enumerate(value):
            if isinstance(item, dict) and (found := _find_fault(item, typing.get_args(expected)[0])):
                return [position, *found[0]], found[1]
    if not isinstance(value, dict):
        return [], fault
    if typing.get_origin(expected) is dict:
        types = dict.fromkeys(value, typing.get_args(expected)[1])
    elif isinstance(expected, type) and issubclass(expected, msgspec.Struct):
        types = {field.encode_name: field.type for field in msgspec.structs.fields(expected)}
    else:
        return [], fault
    for key, item in value.items():
        if key not in types:
            return [key], f"unknown key; {_suggest(key, list(types))}"
        if found := _find_fault(item, types[key]):
            return [key, *found[0]], found[1]
    return [], fault


def _choices_in(expected: object) -> list[str]:
    """The words of a Literal, which may be optional."""
    members = typing.get_args(expected) if typing.get_origin(expected) is typing.Union else (expected,)
    return [word for each in members if typing.get_origin(each) is typing.Literal for word in typing.get_args(each)]


def _in_toml_words(message: str) -> str:
    message = message.partition(" - at `$")[0].replace(" | null", "")
    for python, toml in (("`str`", "a string in quotes"), ("`object`", "a table"), ("`array`", "a [list]")):
        message = message.replace(python, toml)
    return message[0].lower() + message[1:]


def _suggest(key: str, known: list[str]) -> str:
    import difflib

    if (other := _OTHER_NAMES.get(key)) in known:
        return f"did you mean {other!r}?"
    if key in InstanceConfig.__struct_fields__:
        return "it belongs under [instances.default]"
    if key in Permissions.__struct_fields__ and "permissions" in known:
        return "it belongs under [permissions]"
    nearest = difflib.get_close_matches(key.lower(), known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"the keys here are {', '.join(known)}"


def _line_of(keys: list[str | int], text: str) -> str:
    """`:LINE` for the last key, found by looking for each key after the one before it."""
    position = 0
    found: re.Match[str] | None = None
    for key in keys:
        if isinstance(key, str):
            found = re.compile(rf"^[^#\n]*?(?<![\w-]){re.escape(key)}[\"']?\s*[=.\]]", re.M).search(text, position)
        elif found:  # each table of a list repeats the list's key
            found = next(islice(found.re.finditer(text, position), key, None), found)
        if not found:
            return ""
        position = found.start()
    line = text.count("\n", 0, position) + 1
    return f":{line}"
