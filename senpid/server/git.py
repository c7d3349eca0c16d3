"""Where a thread's folder stood in its git repository, for clients that list threads."""

import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from senpid.agent.sandbox.git import repository_root
from senpid.protocol.types import Json

_SECONDS = 2.0
_MAX_CHARACTERS = 1024
# None of these reads the work tree, so none runs a hook, a filter or a monitor that the repository names.
_QUERIES = {
    "sha": ("rev-parse", "--verify", "--quiet", "HEAD"),
    "branch": ("symbolic-ref", "--short", "--quiet", "HEAD"),
    "originUrl": ("config", "--get", "remote.origin.url"),
}


def is_in_repository(cwd: str) -> bool:
    return repository_root(Path(cwd)) is not None


def describe(cwd: str) -> Json | None:
    """Blocks while git runs. None if it cannot tell."""
    try:
        info = {name: _ask(cwd, words) for name, words in _QUERIES.items()}
        info["originUrl"] = info["originUrl"] and _without_credentials(info["originUrl"])
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    return info if any(info.values()) else None


def _ask(cwd: str, words: tuple[str, ...]) -> str | None:
    done = subprocess.run(["git", "-C", cwd, *words], stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)
    answer = done.stdout.decode(errors="replace").strip()
    return answer if 0 < len(answer) <= _MAX_CHARACTERS else None


def _without_credentials(url: str) -> str:
    if "://" not in url:  # a path, or `user@host:path`
        return url
    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    return parts._replace(netloc=parts.netloc if user == "git" else host, query="", fragment="").geturl()
