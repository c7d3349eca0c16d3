"""The backend's environment. A shared daemon must not lend one project's variables to another."""

import io
import os
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from senpid.errors import ConfigError
from senpid.instance.agent_config import secret_variables
from senpid.instance.backends import BUILTIN, CODEX, COMMAND
from senpid.instance.codex_config import codex_home, named_variables
from senpid.instance.config import SNAPSHOT_VARIABLE
from senpid.instance.files import read_text
from senpid.instance.paths import Instance
from senpid.instance.settings import Settings
from senpid.instance.text import secrets_in

PROXY_VARIABLES = tuple(
    spelling for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY") for spelling in (name, name.lower())
)
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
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
    *CERTIFICATE_VARIABLES,
    *("DBUS_SESSION_BUS_ADDRESS", "__CF_USER_TEXT_ENCODING"),  # how credentials in a keyring are reached
    *PROXY_VARIABLES,
)
_FOR_THE_SUPERVISOR = ("NOTIFY_SOCKET", "LISTEN_*", "WATCHDOG_*")


class Variables(NamedTuple):
    """What a thread's environment is made of, besides its client's."""

    backend: dict[str, str]  # all that the backend's process has
    baseline: dict[str, str]  # stands in for a client's
    passed: dict[str, str]  # by `pass_env`; a client's own beat them
    imposed: dict[str, str]  # by `env_file` and `env`; they beat a client's
    credentials: dict[str, str]  # the instance's, which no client can change; empty where it has none


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def wanted_variables(settings: Settings, environ: Mapping[str, str]) -> tuple[str, ...]:
    """Patterns of the variables that this backend takes from whoever starts it."""
    named: set[str] = set()
    if settings.kind is BUILTIN:
        named = secret_variables(settings.config.all_models, settings.config.mcp_servers)
    elif settings.kind is CODEX:
        named = set(named_variables({**environ, **settings.env}).wanted)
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
    if settings.kind is BUILTIN or settings.kind.speaks_acp:
        result["SENPID_INSTANCE"] = instance.name
        if environ.get("SENPID_HOME"):
            result["SENPID_HOME"] = str(instance.state_root)
    return result | _imposed(settings)


def _imposed(settings: Settings) -> dict[str, str]:
    return (read_env_file(Path(settings.env_file)) if settings.env_file else {}) | settings.env


def thread_variables(settings: Settings, backend: dict[str, str], mark: str) -> Variables:
    """`backend` is the environment that a backend is started with, and `mark` the variable that marks its tree."""
    credentials: dict[str, str] = {}
    if settings.kind is CODEX:
        credentials = {name: backend.get(name, "") for name in named_variables(backend).credentials}
        credentials["CODEX_HOME"] = str(codex_home(backend))
    elif settings.kind is BUILTIN:
        credentials = {name: backend.get(name, "") for name in secret_variables(settings.config.all_models, {})}
    # An ACP agent gets all its variables from its thread, its keys included.
    baseline = (*BASELINE, "PATH", "CODEX_HOME", *(settings.kind.variables if settings.kind.speaks_acp else ()))
    return Variables(
        backend,
        {name: value for name, value in backend.items() if _matches(name, baseline) and name != SNAPSHOT_VARIABLE},
        {name: value for name, value in backend.items() if _matches(name, settings.pass_env)},
        {name: backend[name] for name in (*_imposed(settings), mark) if name in backend},
        credentials,
    )


def differing_credentials(
    instance: Instance, settings: Settings, shell: Mapping[str, str], daemon: Mapping[str, str]
) -> list[str]:
    """The variables for accounts, providers and the network that a backend would get otherwise from this shell."""
    if settings.kind.speaks_acp and settings.client_env:  # its threads get this shell's
        return []
    ours, theirs = (backend_environment(instance, settings, environ) for environ in (shell, daemon))
    secrets = secrets_in(ours) | secrets_in(theirs)
    telling = (*PROXY_VARIABLES, *CERTIFICATE_VARIABLES, "AWS_*", *(set(settings.kind.variables) - {"*"}))
    return [
        name
        for name in sorted({*ours, *theirs})
        if ours.get(name) != theirs.get(name) and (_matches(name, telling) or ours.get(name) in secrets)
    ]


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
    from dotenv.parser import parse_stream

    variables = {}
    for name, value, (written, number), is_bad in parse_stream(io.StringIO(read_text(path, "env_file"))):
        if name and value is not None and name.isidentifier() and "\0" not in value:
            variables[name] = value
        elif name or is_bad:
            number += written[: len(written) - len(written.lstrip())].count("\n")
            # The line itself is left out, as it may hold a key.
            raise ConfigError(f'{path}:{number}: write one NAME=value or NAME="value" on each line')
    return variables
