"""The text of an item, as previews and search see it."""

from senpid.protocol.types import Json


def fold(text: str) -> str:
    """Lower case of the same length, so that an offset into it is also one into `text`."""
    dotless = text.replace("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "i")
    plain = dotless.lower().replace("\N{GREEK SMALL LETTER FINAL SIGMA}", "\N{GREEK SMALL LETTER SIGMA}")
    return plain.replace("\0", "\N{REPLACEMENT CHARACTER}")  # SQLite's tokenizer stops at a NUL


def message_text(item: Json) -> str:
    """What a person or the agent said; empty for any other item."""
    if item["type"] == "userMessage":
        return "\n".join(part["text"] for part in item["content"] if part["type"] == "text")
    return str(item["text"]) if item["type"] == "agentMessage" else ""
