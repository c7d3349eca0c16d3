"""The names for JSON's shapes. This imports nothing heavy, so every command can use it."""

from typing import Any

Json = dict[str, Any]
