"""The environment that a command gets."""

import os
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase

from senpid.agent.launch import TREE_VARIABLE
from senpid.agent.settings import ShellEnvironmentPolicy

_CORE = ("HOME", "LANG", "LC_*", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR", "USER")
_LIKELY_SECRETS = ("*KEY*", "*SECRET*", "*TOKEN*", "*PASSWORD*")
_INHERITED = {"all": ("*",), "core": _CORE, "none": ()}
_NO_TERMINAL = {"GIT_TERMINAL_PROMPT": "0", "NO_COLOR": "1", "PAGER": "cat", "TERM": "dumb"}


def command_environment(
    base: Mapping[str, str], policy: ShellEnvironmentPolicy, secrets: Collection[str]
) -> dict[str, str]:
    """No policy lets a command inherit `secrets`, or changes the supervisor's marker."""
    excluded = policy.exclude if policy.ignore_default_excludes else policy.exclude + _LIKELY_SECRETS
    inherited = {
        name: value
        for name, value in base.items()
        if _matches(name, _INHERITED[policy.inherit]) and not _matches(name, excluded) and name not in secrets
    }
    env = inherited | _NO_TERMINAL | policy.set
    if policy.include_only:
        env = {name: value for name, value in env.items() if _matches(name, policy.include_only)}
    env.pop(TREE_VARIABLE, None)
    return env | ({TREE_VARIABLE: os.environ[TREE_VARIABLE]} if TREE_VARIABLE in os.environ else {})


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)
