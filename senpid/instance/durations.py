"""Durations as people write them: `500ms`, `90s`, `1.5h`, `1h30m`, `never`."""

import math
import re

from senpid.errors import ConfigError

NEVER = math.inf
_SECONDS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_PART = r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?(ms|s|m|h) ?"


def parse_duration(text: str, setting: str, *, allow_zero: bool = False) -> float:
    """Seconds, or NEVER."""
    spelled = text.strip().lower()
    if spelled == "never":
        return NEVER
    if not re.fullmatch(f"(?:{_PART}){{1,4}}", spelled):
        raise ConfigError(f"{setting}: {text!r} is not a duration: use one like 500ms, 30s, 10m, 2h or never")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, spelled))
    if seconds == 0 and not allow_zero:
        raise ConfigError(f"{setting}: {text!r} is too short: use more than zero, or never")
    return seconds


def format_duration(seconds: float) -> str:
    if seconds == NEVER:
        return "never"
    unit = next((unit for unit, size in _SECONDS.items() if seconds >= size and seconds % size == 0), "s")
    return f"{seconds / _SECONDS[unit]:g}{unit}"
