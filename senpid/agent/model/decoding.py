"""Decoding a server's JSON so that a member of the wrong type costs only itself."""

import json
import re
from typing import Any, Generic, TypeVar

import msgspec

from senpid.agent.text import mended

T = TypeVar("T")

_MAX_ODD_MEMBERS = 100
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")


class Lenient(Generic[T]):
    """Well-formed data takes one typed pass. Otherwise each member that msgspec objects to is left out."""

    def __init__(self, kind: type[T]) -> None:
        self._kind = kind
        self._decode = msgspec.json.Decoder(kind, strict=False).decode

    def decode(self, data: bytes) -> T:
        """Raises ValueError or RecursionError if it is not JSON of this kind at all."""
        try:
            return self._decode(data)
        except ValueError:
            return self.convert(json.loads(mended(data)))

    def convert(self, value: Any) -> T:
        for _ in range(_MAX_ODD_MEMBERS):
            try:
                return msgspec.convert(value, self._kind, strict=False)
            except msgspec.ValidationError as error:
                path = [name or int(index) for name, index in _STEP.findall(str(error).partition(" - at `$")[2])]
                if not path:
                    raise
                parent = value
                for step in path[:-1]:
                    parent = parent[step]
                del parent[path[-1]]
        raise ValueError("too many of its members have the wrong type")
