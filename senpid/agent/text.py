"""Fitting text into a budget, and mending text that another program has cut."""

import re

CHARS_PER_TOKEN = 4

_MAX_COUNTED_CHARS = 1024 * 1024
_SURROGATE = r"\\ud[89a-f][0-9a-f]{2}"
_WHOLE_ESCAPE = r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}"


def count_words(text: str) -> int:
    """Or fewer, in a huge text."""
    return len(text[:_MAX_COUNTED_CHARS].split())


def clip(text: str, limit: int) -> str:
    """Keep both ends, since a log's cause is at its start and its verdict at its end."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters omitted ...]\n{text[-half:]}"


def mended(json: bytes | bytearray) -> bytes:
    """JSON with a mark in place of each broken character, such as half an emoji. msgspec would refuse it whole."""
    text = json.decode(errors="replace")
    if re.search(_SURROGATE, text, re.I):
        text = re.sub(f"({_WHOLE_ESCAPE})|{_SURROGATE}", lambda escape: escape[1] or "?", text, flags=re.I)
    return text.encode()
