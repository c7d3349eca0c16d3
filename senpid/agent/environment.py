"""The environment that a command gets."""

import os
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from senpid.agent.launch import TREE_VARIABLE
from senpid.agent.settings import ShellEnvironmentPolicy

_CORE = ("HOME", "LANG", "LC_*", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR", "USER")
_LIKELY_SECRETS = ("*KEY*", "*SECRET*", "*TOKEN*", "*PASSWORD*")
_INHERITED = {"all": ("*",), "core": _CORE, "none": ()}
_NO_TERMINAL = {"GIT_TERMINAL_PROMPT": "0", "NO_COLOR": "1", "PAGER": "cat", "TERM": "dumb"}


def command_environment(policy: ShellEnvironmentPolicy, secrets: Collection[str]) -> dict[str, str]:
    """No policy lets a command inherit `secrets`, or drops the supervisor's marker."""
    excluded = policy.exclude if policy.ignore_default_excludes else policy.exclude + _LIKELY_SECRETS
    inherited = {
        name: value
        for name, value in os.environ.items()
        if _matches(name, _INHERITED[policy.inherit]) and not _matches(name, excluded) and name not in secrets
    }
    env = inherited | _NO_TERMINAL | policy.set
    if policy.include_only:
        env = {name: value for name, value in env.items() if _matches(name, policy.include_only)}
    return env | inherited_variables([TREE_VARIABLE])


def inherited_variables(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)
