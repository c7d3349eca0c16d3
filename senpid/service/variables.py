"""Which of the installing shell's variables a service gets. Its files are no place for a secret."""

import os
import shutil
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from senpid.instance.environment import PROXY_VARIABLES, backend_environment, shared_path, wanted_variables
from senpid.instance.paths import Instance
from senpid.instance.settings import Settings
from senpid.instance.text import redact

# These decide where an instance's files are, so the service must agree with the shell on each.
FOLDER_VARIABLES = ("SENPID_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
_HARMLESS = (
    *("HOME", "SHELL", "LANG", "LANGUAGE", "LC_*", "TZ", "XDG_*_HOME", "XDG_*_DIRS"),
    *("SSL_CERT_*", "*_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", *PROXY_VARIABLES),
    *("CODEX_HOME", "CODEX_SQLITE_HOME", "CODEX_CA_CERTIFICATE", "SENPI_*_DIR", "PI_OFFLINE", "*_BASE_URL"),
)
# These are the manager's to give: the shell's values end with its session.
_OF_THE_SESSION = ("USER", "LOGNAME", "XDG_*", "TMPDIR", "SSH_AUTH_SOCK", "DBUS_*", "__CF_USER_TEXT_ENCODING")


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _is_harmless(name: str, value: str) -> bool:
    is_url = name in PROXY_VARIABLES or name.endswith("_URL")
    has_credentials = redact(value) != value or (is_url and ("@" in value or "?" in value))
    return _matches(name, _HARMLESS) and not has_credentials


def recorded_variables(instance: Instance, settings: Settings, environ: Mapping[str, str]) -> dict[str, str]:
    wanted = wanted_variables(settings, environ)
    recorded = {name: value for name, value in environ.items() if _matches(name, wanted) and _is_harmless(name, value)}
    recorded["PATH"] = path = shared_path(environ)
    program = shutil.which(settings.command[0], path=environ.get("PATH"))
    if program and program != shutil.which(settings.command[0], path=path):  # it is in a virtualenv
        recorded["PATH"] = os.path.dirname(os.path.abspath(program)) + os.pathsep + path
    recorded |= {name: environ[name] for name in FOLDER_VARIABLES if environ.get(name)}
    if "SENPID_HOME" in recorded:
        recorded["SENPID_HOME"] = str(instance.state_root)
    return dict(sorted(recorded.items()))


def left_in_the_shell(
    instance: Instance, settings: Settings, shell: Mapping[str, str], service: Mapping[str, str]
) -> list[str]:
    """Variables that the backend reads, that the shell has, that cannot be recorded, and that a service lacks."""
    wanted = [pattern for pattern in wanted_variables(settings, shell) if pattern != "*"]
    given = backend_environment(instance, settings, service)
    return sorted(
        name
        for name, value in shell.items()
        if _matches(name, wanted)
        and not (name in given or _matches(name, _OF_THE_SESSION) or _is_harmless(name, value))
    )
