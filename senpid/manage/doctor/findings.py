"""What a check reports."""

from typing import NamedTuple

OK, WARN, FAIL = "ok", "warn", "fail"
Verdict = tuple[str, str, str | None]  # a level, what was found, and its fix


class Finding(NamedTuple):
    check: str
    level: str
    message: str
    fix: str | None = None
