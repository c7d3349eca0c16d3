"""Making outside text safe to log or show."""

import re
from collections.abc import Iterable, Mapping

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET_NAME = r"(?:api[_-]?key|token|secret|password|passwd|credential)"
_SECRET_SHAPES = re.compile(
    rf"""(?ix) (?P<label> \bbearer\s+ | {_SECRET_NAME}s?["']?\s?[=:]\s?["']? ) [^\s"',;]{{8,}}
    | (?P<scheme> ://) [^\s/@:]*:[^\s/@]+ (?=@)
    | \bsk-[\w-]{{16,}}"""
)
_SHORTEST_SECRET = 8
REDACTED = "[redacted]"


def printable(text: str) -> str:
    """With every control character but tab and newline spelled out, so that no terminal obeys it."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def secrets_in(environ: Mapping[str, str]) -> set[str]:
    named = re.compile(rf"{_SECRET_NAME}|(?:^|_)key$", re.IGNORECASE)
    return {value for name, value in environ.items() if named.search(name) and not name.endswith("_FILE")}


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Less these secrets, and whatever looks like one."""
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, REDACTED)
    return _SECRET_SHAPES.sub(lambda found: (found["label"] or found["scheme"] or "") + REDACTED, text)
