"""Reading a few fields from payloads whose shape nobody has checked."""

from typing import Any

import msgspec
from msgspec import Raw

from senpid.protocol.envelope import UNREADABLE, raw_members
from senpid.protocol.types import Json


def dig(value: object, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text(value: object, *keys: str) -> str:
    """The string there, else an empty one."""
    found = dig(value, *keys)
    return found if isinstance(found, str) else ""


def table(value: object, *keys: str) -> Json:
    found = dig(value, *keys)
    return found if isinstance(found, dict) else {}


def rows(value: object, *keys: str) -> list[Any]:
    found = dig(value, *keys)
    return found if isinstance(found, list) else []


def skim(payload: Raw, *bulky: str) -> Json:
    """A payload's members, less the named ones at any depth of `thread`, which can be very large."""
    try:
        return {
            key: skim(value, *bulky) if key == "thread" else msgspec.json.decode(value)
            for key, value in raw_members(payload).items()
            if key not in bulky
        }
    except UNREADABLE:
        return {}


class _About(msgspec.Struct, rename="camel", gc=False):
    thread_id: str | None = None


_decode_about = msgspec.json.Decoder(_About).decode


def thread_id_of(params: Raw) -> str:
    """Empty if they name none."""
    try:
        return (_decode_about(params).thread_id or "") if params else ""
    except UNREADABLE:
        return ""
