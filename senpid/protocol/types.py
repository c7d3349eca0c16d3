"""The names for JSON's shapes. This imports nothing heavy, so every command can use it."""

from typing import Any

Json = dict[str, Any]

# A member of senpid's own in a thread's status. It is true while unloading the thread would lose its context.
CANNOT_RESUME = "senpidCannotResume"
