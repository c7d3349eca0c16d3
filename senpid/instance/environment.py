"""The backend's environment. A shared daemon must not lend one project's variables to another."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from senpid.errors import ConfigError
from senpid.instance.agent_config import secret_variables
from senpid.instance.backends import BUILTIN, CODEX, COMMAND
from senpid.instance.files import read_text
from senpid.instance.paths import Instance
from senpid.instance.settings import Settings

PROXY_VARIABLES = tuple(
    spelling for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY") for spelling in (name, name.lower())
)
BASELINE = (
    *(
        "HOME",
        "USER",
        "LOGNAME",
        "SHELL",
        "LANG",
        "LANGUAGE",
        "LC_*",
        "TZ",
        "XDG_*",
        "TMPDIR",
        "SSH_AUTH_SOCK",
    ),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("DBUS_SESSION_BUS_ADDRESS", "__CF_USER_TEXT_ENCODING"),  # how credentials in a keyring are reached
    *PROXY_VARIABLES,
)
_FOR_THE_SUPERVISOR = ("NOTIFY_SOCKET", "LISTEN_*", "WATCHDOG_*")
_ASSIGNMENT = re.compile(r"(?:export\s+)?([A-Za-z_][A-Za-z0-9_]*)\s*=\s*([^\0]*)")


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def wanted_variables(settings: Settings, environ: Mapping[str, str]) -> tuple[str, ...]:
    """Patterns of the variables that this backend takes from whoever starts it."""
    named: set[str] = set()
    if settings.kind is BUILTIN:
        named = secret_variables(settings.config.all_models, settings.config.mcp_servers)
    elif settings.kind is CODEX:
        named = set(_named_by_codex_config({**environ, **settings.env}))
    return (*BASELINE, *settings.kind.variables, *settings.pass_env, *sorted(named))


def backend_environment(instance: Instance, settings: Settings, environ: Mapping[str, str]) -> dict[str, str]:
    """Reads `env_file`, so call it at each spawn. Raises ConfigError."""
    wanted = wanted_variables(settings, environ)
    result = {
        name: value
        for name, value in environ.items()
        if _matches(name, wanted) and not _matches(name, _FOR_THE_SUPERVISOR)
    }
    if settings.kind is not COMMAND and not _matches("PATH", settings.pass_env):
        result["PATH"] = shared_path(environ)
    if settings.kind is BUILTIN:
        result["SENPID_INSTANCE"] = instance.name
        if environ.get("SENPID_HOME"):
            result["SENPID_HOME"] = str(instance.state_root)
    if settings.env_file:
        result |= read_env_file(Path(settings.env_file))
    return result | settings.env


def hook_environment(settings: Settings, environ: Mapping[str, str]) -> dict[str, str]:
    """The `notify` command is the person's own, and may need their desktop."""
    return {name: value for name, value in environ.items() if not _matches(name, _FOR_THE_SUPERVISOR)} | settings.env


def shared_path(environ: Mapping[str, str]) -> str:
    """PATH less what belongs to one project: virtualenvs and relative entries."""
    active = os.path.join(environ.get("VIRTUAL_ENV") or "\0", "bin")
    folders = [
        folder
        for folder in environ.get("PATH", "").split(os.pathsep)
        if os.path.isabs(folder)
        and folder.rstrip("/") != active
        and not os.path.exists(os.path.join(os.path.dirname(folder.rstrip("/")), "pyvenv.cfg"))
    ]
    return os.pathsep.join(folders) or os.defpath


def read_env_file(path: Path) -> dict[str, str]:
    """`NAME=value` lines, with optional `export`, quotes and comments. Nothing is expanded."""
    variables = {}
    for number, line in enumerate(read_text(path, "env_file").split("\n"), 1):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        try:
            assignment = _ASSIGNMENT.fullmatch(line)
            if assignment is None:
                raise ValueError
            name, value = assignment.groups()
            if value.startswith(("'", '"')):
                [value] = shlex.split(value, comments=True)
            else:
                value = re.split(r"\s#", value)[0].rstrip()
        except ValueError:
            # The line itself is left out, as it may hold a key.
            raise ConfigError(f'{path}:{number}: write one NAME=value or NAME="value" on each line') from None
        variables[name] = value
    return variables


def _named_by_codex_config(environ: Mapping[str, str]) -> Iterator[str]:
    import tomllib

    home = environ.get("CODEX_HOME") or os.path.join(environ.get("HOME", "/"), ".codex")
    try:
        config = tomllib.loads(read_text(Path(home, "config.toml"), "Codex config"))
    except (ConfigError, ValueError):
        return  # Codex reports what is wrong with its own config
    for section in ("model_providers", "mcp_servers"):
        for entry in _values(config.get(section)):
            for key in ("env_key", "bearer_token_env_var", "env_vars", "env_http_headers"):
                names = _values(entry.get(key)) if isinstance(entry, dict) else []
                yield from (name for name in names if isinstance(name, str))


def _values(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
