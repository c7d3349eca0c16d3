"""After a failed turn a thread reads `systemError` until its next one. A new backend has forgotten that."""

from msgspec import Raw
from msgspec.json import decode

from senpid.protocol.envelope import UNREADABLE, Frame, encode, members, raw_members

DESCRIBES_THREADS = frozenset(
    {"thread/read", "thread/resume", "thread/metadata/update", "thread/list", "thread/search"}
)
FAILED = {"type": "systemError"}


def with_failures_shown(reply: Frame, thread_ids: set[str]) -> Frame:
    """The reply, with those threads' `idle` put back to `systemError`. Their turns are not decoded."""

    def amend(payload: Raw | Frame) -> Raw:
        fields = raw_members(payload)
        for key in ("result", "thread"):
            if key in fields:
                fields[key] = amend(fields[key])
        if "data" in fields:
            fields["data"] = Raw(encode([amend(row) for row in decode(fields["data"], type=list[Raw])]))
        is_idle = "status" in fields and members(fields["status"]).get("type") == "idle"
        if is_idle and "id" in fields and str(decode(fields["id"])) in thread_ids:
            fields["status"] = Raw(encode(FAILED))
        return Raw(encode(fields))

    try:
        return bytes(amend(reply))
    except UNREADABLE:
        return reply
