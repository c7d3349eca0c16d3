"""Config overrides that make a Codex thread work as if Codex had been started in another environment and folder.

Codex takes three things from its own process. Commands inherit its variables, through `shell_environment_policy`.
MCP servers get a few of them, and those that their config names. And a server's relative folder starts at Codex's.
Each is overridden only where it would come out differently. Codex writes none of this to disk.

One thing cannot be overridden: the token of an HTTP server is always read from Codex's own process. So it is
lent to that process under a name of its own, which takes a new backend.
"""

import hashlib
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

from senpid.protocol.overrides import merged, nested
from senpid.protocol.types import Json
from senpid.relay.fields import dig, rows, table, text
from senpid.relay.state import State

Variables = Mapping[str, str]
LENT_PREFIX = "SENPID_LENT_"
_POLICY, _SERVERS, _BEARER = "shell_environment_policy", "mcp_servers", "bearer_token_env_var"
_MARK = "SENPID_TREE"
_CORE = ("PATH", "SHELL", "TMPDIR", "TEMP", "TMP", "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "USER")
_DEFAULT_EXCLUDES = ("*KEY*", "*SECRET*", "*TOKEN*")
_FOR_EVERY_SERVER = (
    *("HOME", "LOGNAME", "PATH", "SHELL", "USER", "__CF_USER_TEXT_ENCODING", "LANG", "LC_ALL", "TERM", "TMPDIR", "TZ"),
    *("CODEX_CA_CERTIFICATE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "PIP_CERT", "BUNDLE_SSL_CA_CERT"),
    *("npm_config_cafile", "NPM_CONFIG_CAFILE"),
)


def _in_force(config: Json, params: Json, key: str) -> Json:
    return merged(table(config, key), table(nested(table(params, "config")), key))


def for_thread(state: State, variables: Variables, is_clients: bool, config: Json, params: Json) -> Json:
    """Without a client's variables, MCP servers keep what the instance was started with for them."""
    overrides: Json = {}
    if policy := _policy_override(state.variables.backend, variables, _in_force(config, params, _POLICY)):
        overrides[_POLICY] = policy
    servers = {
        name: override
        for name, server in _enabled_servers(config, params)
        if (override := _server_override(state, variables if is_clients else None, server, text(params, "cwd")))
    }
    return overrides | ({_SERVERS: servers} if servers else {})


def for_command(state: State, variables: Variables, config: Json) -> dict[str, str | None]:
    """A request's `env` is applied after the policy, and a null removes a variable."""
    policy = table(config, _POLICY)
    allowed = [*rows(policy, "include_only"), *_filters(policy, "include")]
    changed = _inherited(_changed(state.variables.backend, variables), policy)
    removed = dict.fromkeys(state.variables.backend.keys() - variables.keys() - table(policy, "set").keys())
    return removed | {name: value for name, value in changed.items() if not allowed or _matches(name, allowed)}


def _changed(backend: Variables, variables: Variables) -> dict[str, str]:
    return {name: value for name, value in variables.items() if backend.get(name) != value}


def _matches(name: str, patterns: Iterable[object]) -> bool:
    return any(fnmatchcase(name.upper(), str(pattern).upper().replace("[", "[[]")) for pattern in patterns)


def _filters(policy: Json, action: str) -> list[str]:
    return [pattern for pattern, stated in table(policy, "filters").items() if stated == action]


def _inherited(variables: Variables, policy: Json) -> dict[str, str]:
    """Codex applies `include_only` to what is set too, but not these rules."""
    excluded = [*rows(policy, "exclude"), *_filters(policy, "exclude")]
    if policy.get("ignore_default_excludes") is False:
        excluded += _DEFAULT_EXCLUDES
    inherit, users_own = policy.get("inherit") or "all", table(policy, "set")
    return {
        name: value
        for name, value in variables.items()
        if (inherit == "all" or (inherit == "core" and name.upper() in _CORE))
        and not (name in users_own or _matches(name, excluded))
    }


def _policy_override(backend: Variables, variables: Variables, policy: Json) -> Json:
    """`inherit = "none"` would be simpler, but it also drops what Codex takes from the shell's start-up files."""
    override: Json = {}
    if changed := _inherited(_changed(backend, variables), policy):
        override["set"] = changed
    if surplus := sorted(backend.keys() - variables.keys()):
        # A policy has one form or the other, and an override in the other form would replace the user's.
        if table(policy, "filters") and not (rows(policy, "exclude") or rows(policy, "include_only")):
            override["filters"] = dict.fromkeys(surplus, "exclude")
        else:
            override["exclude"] = [*rows(policy, "exclude"), *_filters(policy, "exclude"), *surplus]
    return override


def _enabled_servers(config: Json, params: Json) -> Iterator[tuple[str, Json]]:
    for name, server in _in_force(config, params, _SERVERS).items():
        is_local = dig(server, "environment_id") in (None, "local")
        if isinstance(server, dict) and server.get("enabled") is not False and is_local:
            yield name, server


def _server_override(state: State, variables: Variables | None, server: Json, folder: str) -> Json:
    if text(server, "url"):
        return _http_override(state, variables, server) if variables else {}
    if not text(server, "command"):
        return {}
    backend, override = state.variables.backend, dict[str, object]()
    if folder and text(server, "cwd") and not posixpath.isabs(server["cwd"]):
        override["cwd"] = posixpath.join(folder, server["cwd"])
    given = {_MARK: backend[_MARK]} if _MARK in backend else {}
    if variables:
        named = {_local_name(entry): entry for entry in rows(server, "env_vars")}
        wanted = {name: variables[name] for name in (*_FOR_EVERY_SERVER, *named) if name in variables}
        given |= _changed(backend, wanted)
        if lacking := {name for name in named if name in backend and name not in variables}:
            override["env_vars"] = [entry for entry in rows(server, "env_vars") if _local_name(entry) not in lacking]
    given = {name: value for name, value in given.items() if name not in table(server, "env")}
    return override | ({"env": given} if given else {})


def _local_name(entry: object) -> str:
    """An entry of `env_vars` is a name, or a table with a name and a source."""
    return entry if isinstance(entry, str) else "" if text(entry, "source") == "remote" else text(entry, "name")


def _http_override(state: State, variables: Variables, server: Json) -> Json:
    override: Json = {}
    backend = state.variables.backend
    for header, name in table(server, "env_http_headers").items():
        if variables.get(str(name)) != backend.get(str(name)):
            override.setdefault("env_http_headers", {})[header] = f"{LENT_PREFIX}NOTHING"  # Codex skips an unset one
            if name in variables:
                override.setdefault("http_headers", {})[header] = variables[name]
    name = text(server, _BEARER)
    if name and variables.get(name) != backend.get(name):
        override[_BEARER] = _lent_name(name, variables.get(name, ""))
    return override


def _lent_name(name: str, value: str) -> str:
    """It has the real name in it, since Codex's error for one that is missing shows it."""
    return f"{LENT_PREFIX}{name}_{hashlib.sha256(value.encode()).hexdigest()[:8].upper()}"


def lent_variables(state: State, variables: Variables, config: Json, params: Json) -> dict[str, str]:
    names = {text(server, _BEARER) for _, server in _enabled_servers(config, params)}
    differing = _changed(state.variables.backend, variables)
    return {_lent_name(name, differing[name]): differing[name] for name in sorted(names & differing.keys())}
