"""Fitting text into a budget."""

CHARS_PER_TOKEN = 4

_MAX_COUNTED_CHARS = 1024 * 1024


def count_words(text: str) -> int:
    """Or fewer, in a huge text."""
    return len(text[:_MAX_COUNTED_CHARS].split())


def clip(text: str, limit: int) -> str:
    """Keep both ends, since a log's cause is at its start and its verdict at its end."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters omitted ...]\n{text[-half:]}"
