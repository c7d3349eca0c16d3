"""JSON-RPC envelopes, without the `jsonrpc` member. Payloads stay undecoded until they are needed."""

import time
from itertools import accumulate

import msgspec
from msgspec import Raw

from senpid.protocol.errors import INVALID_REQUEST, PARSE_ERROR, RpcError
from senpid.protocol.limits import MAX_REQUEST_NESTING
from senpid.protocol.types import Json

RequestId = int | str
Frame = bytes | bytearray


class Envelope(msgspec.Struct, gc=False):
    """A request has `method` and `id`, a notification `method` alone, a reply `id` alone.

    An absent payload is empty, and so false.
    """

    id: RequestId | None = None
    method: str | None = None
    params: Raw = Raw()
    result: Raw = Raw()
    error: Raw = Raw()

    @property
    def failed(self) -> bool:
        return bool(self.error) and bytes(self.error) != b"null"


encode = msgspec.json.Encoder().encode
_decode_envelope = msgspec.json.Decoder(Envelope).decode
raw_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_any = msgspec.json.Decoder().decode

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_BRACKET_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # +1 and -1, as signed bytes

# Everything that msgspec raises for input that it cannot read.
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def parse(frame: Frame) -> Envelope:
    """Read one frame. Raises the RpcError to send back, with a null id, if it is no envelope."""
    try:
        return _decode_envelope(frame)
    except msgspec.ValidationError as error:
        raise RpcError(INVALID_REQUEST, f"Invalid request: {error}") from None
    except RecursionError:
        raise RpcError(PARSE_ERROR, "Parse error: JSON is nested too deeply") from None
    except UNREADABLE as error:
        raise RpcError(PARSE_ERROR, f"Parse error: {error}") from None


def check_nesting(frame: Frame) -> None:
    """Raises RpcError for a client's frame, already parsed, that is nested too deeply."""
    if len(frame) <= MAX_REQUEST_NESTING or frame.count(b"[") + frame.count(b"{") <= MAX_REQUEST_NESTING:
        return
    # With its escapes gone, every second piece between quotes is outside the strings.
    marks = frame.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2]).translate(_BRACKET_STEPS)
    if max(accumulate(memoryview(brackets).cast("b")), default=0) > MAX_REQUEST_NESTING:
        raise RpcError(INVALID_REQUEST, f"Invalid request: JSON may be nested {MAX_REQUEST_NESTING} deep at most")


def members(payload: Raw) -> Json:
    """A payload as a dict; empty if it is absent or no JSON object."""
    try:
        value = _decode_any(payload) if payload else None
    except UNREADABLE:
        return {}
    return value if isinstance(value, dict) else {}


def amended(frame: Frame | Raw, /, **changes: object) -> bytes:
    """A JSON object with some members replaced, and all others as they came."""
    return encode(raw_members(frame) | changes)


def with_params(frame: Frame, params: Raw, changes: Json) -> bytes:
    """A frame with some members of its params replaced. Params that are no object stay as they are."""
    try:
        return amended(frame, params=Raw(amended(params or b"{}", **changes)))
    except UNREADABLE:
        return bytes(frame)


def now_ms() -> int:
    """The time as every `...AtMs` member gives it."""
    return time.time_ns() // 1_000_000


def request(request_id: RequestId, method: str, params: object = None) -> bytes:
    head = {"id": request_id, "method": method}
    return encode(head if params is None else head | {"params": params})


def notification(method: str, params: object = None) -> bytes:
    head = {"method": method} if params is None else {"method": method, "params": params}
    return encode(head | {"emittedAtMs": now_ms()})


def reply(request_id: RequestId, result: object) -> bytes:
    return encode({"id": request_id, "result": result})


def error_reply(request_id: RequestId | None, error: RpcError) -> bytes:
    return encode({"id": request_id, "error": error.to_wire()})
