"""An instance's settings: flags, then the config file, then what it remembers, then the defaults."""

import sys
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from senpid.errors import ConfigError
from senpid.instance.address import Address, UnixAddress, parse_address
from senpid.instance.backends import BUILTIN, COMMAND, KINDS, BackendKind
from senpid.instance.config import Config, InstanceConfig, load_tables
from senpid.instance.durations import format_duration, parse_duration
from senpid.instance.files import write_private
from senpid.instance.flags import AUTH_OFF, BACKEND_KEYS, Flags, anchor_paths, merge_flags
from senpid.instance.paths import Instance
from senpid.protocol.types import Json

FLAG, CONFIG, LAST_START, DEFAULT = "flag", "config", "last start", "default"


class Settings(NamedTuple):
    kind: BackendKind
    command: tuple[str, ...]  # with `{socket}` still in it
    addresses: tuple[Address, ...]  # the instance's own socket is always among them
    ws_auth: str | None
    idle_timeout: float
    thread_idle_timeout: float
    hang_timeout: float
    start_timeout: float
    notify: tuple[str, ...]
    client_env: bool
    env: dict[str, str]
    pass_env: tuple[str, ...]
    env_file: str | None
    sources: dict[str, str]
    overridden: tuple[str, ...]  # settings of the config that a flag beats
    config: Config
    tables: Json  # what the config was made from

    @property
    def agent_start_timeout(self) -> float:
        """An ACP agent starts at every wake, so unless `start_timeout` is set, it gets no more than a hang would."""
        is_set = self.sources["start_timeout"] != DEFAULT
        return self.start_timeout if is_set else min(self.start_timeout, self.hang_timeout)

    def shown(self) -> dict[str, Any]:
        """Each setting as it would be written, less what can be secret: `env`'s values and `notify`'s arguments."""
        return {
            "backend": self.kind.name,
            "command": list(self.command),
            "listen": [address.url for address in self.addresses],
            "ws_auth": self.ws_auth,
            "idle_timeout": format_duration(self.idle_timeout),
            "thread_idle_timeout": format_duration(self.thread_idle_timeout),
            "hang_timeout": format_duration(self.hang_timeout),
            "start_timeout": format_duration(self.start_timeout),
            "notify": list(self.notify[:1]),
            "client_env": self.client_env,
            "env": dict.fromkeys(self.env, "(hidden)"),
            "pass_env": list(self.pass_env),
            "env_file": self.env_file,
        }


def load_settings(instance: Instance, flags: Flags, tables: Json | None = None) -> Settings:
    """Raises ConfigError, naming the value and where it came from. `tables` stand in for the config file."""
    tables = load_tables(instance.config_file) if tables is None else tables
    config = msgspec.convert(tables, Config)
    table = config.instances.get(instance.name, InstanceConfig())
    configured = {key: value for key, value in msgspec.structs.asdict(table).items() if value is not None}
    configured = anchor_paths(configured, str(instance.config_root))
    remembered = _last_backend(instance)
    chosen = merge_flags(merge_flags(remembered, configured), flags)
    sources = {
        key: DEFAULT if key not in chosen else FLAG if key in flags else CONFIG if key in configured else LAST_START
        for key in InstanceConfig.__struct_fields__
    }

    def origin(key: str) -> str:
        return f"--{key.replace('_', '-')}" if sources[key] == FLAG else f"{instance.config_file}: {key}"

    def duration(key: str, default: float) -> float:
        return parse_duration(chosen[key], origin(key)) if key in chosen else default

    kind = KINDS.get(chosen.get("backend", COMMAND.name if "command" in chosen else BUILTIN.name))
    if kind is None:
        raise ConfigError(f"{origin('backend')}: {chosen['backend']!r} is not one of {', '.join(KINDS)}")
    command = tuple(chosen.get("command", kind.command))
    if not command:
        example = "--backend acp -- my-agent --acp" if kind.speaks_acp else "-- my-server unix://{socket}"
        raise ConfigError(f"this backend needs a command, as in `senpid start {example}`")
    if not (kind.speaks_acp or any("{socket}" in word for word in command)):
        raise ConfigError(
            f"the backend's command ({command[0]!r}) has no {{socket}}, so senpid could not reach it",
            "add the words that make it listen, such as --listen 'unix://{socket}'; an ACP agent takes --backend acp",
        )
    for name in chosen.get("env", {}):
        if not name or "=" in name:
            raise ConfigError(f"{origin('env')}: {name!r} cannot be an environment variable")
    auth_off = chosen.get("ws_auth") == AUTH_OFF
    addresses = [parse_address(url, instance.socket, auth_off=auth_off) for url in chosen.get("listen", ())]
    return Settings(
        kind,
        command,
        tuple(dict.fromkeys([*addresses, UnixAddress(instance.socket)])),
        chosen.get("ws_auth"),
        idle_timeout := duration("idle_timeout", kind.idle_timeout),
        duration("thread_idle_timeout", idle_timeout),
        duration("hang_timeout", 60.0),
        duration("start_timeout", 120.0),
        tuple(chosen.get("notify", ())),
        chosen.get("client_env", True),
        chosen.get("env", {}),
        tuple(chosen.get("pass_env", ())),
        chosen.get("env_file"),
        sources,
        tuple(key for key, value in configured.items() if chosen.get(key) != value),
        config,
        tables,
    )


def launcher(instance: Instance, settings: Settings) -> tuple[str, ...]:
    """The words that go before the backend's command. An ACP agent is started by senpid's own app-server."""
    if not settings.kind.speaks_acp:
        return ()
    options = {
        "listen": f"unix://{instance.backend_socket}",
        "kind": settings.kind.name,
        "start-seconds": settings.agent_start_timeout,
        "hang-seconds": settings.hang_timeout,
        "idle-seconds": settings.thread_idle_timeout,
    }
    return (sys.executable, "-P", "-m", "senpid.acp", *(f"--{name}={value}" for name, value in options.items()), "--")


def remember_backend(instance: Instance, settings: Settings) -> None:
    """The backend decides whose threads a user sees, so a plain `start` must get the same one."""
    choice: dict[str, Any] = {"backend": settings.kind.name}
    if settings.command != settings.kind.command:
        choice["command"] = list(settings.command)
    if choice != (_last_backend(instance) or {"backend": BUILTIN.name}):
        write_private(instance.last_backend_file, msgspec.json.encode(choice))


def _last_backend(instance: Instance) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        last = msgspec.json.decode(instance.last_backend_file.read_bytes(), type=InstanceConfig)
        return {key: value for key in BACKEND_KEYS if (value := getattr(last, key))}
    return {}
