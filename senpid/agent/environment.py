"""The environment that a command gets."""

import fnmatch
import functools
import os
import re
from collections.abc import Callable, Collection, Mapping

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
    is_kept, is_dropped = _matcher(_INHERITED[policy.inherit]), _matcher(excluded)
    inherited = {name: base[name] for name in base if is_kept(name) and not is_dropped(name) and name not in secrets}
    env = inherited | _NO_TERMINAL | policy.set
    if policy.include_only:
        env = {name: value for name, value in env.items() if _matcher(policy.include_only)(name)}
    env.pop(TREE_VARIABLE, None)
    return env | ({TREE_VARIABLE: os.environ[TREE_VARIABLE]} if TREE_VARIABLE in os.environ else {})


@functools.lru_cache(64)
def _matcher(patterns: tuple[str, ...]) -> Callable[[str], object]:
    """Tells whether a name matches any of these globs, in any case."""
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)", re.I).match
