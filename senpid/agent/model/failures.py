"""What a model server's refusal means, and whether and when asking again can help."""

import datetime
import math
import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from senpid.agent.host import Cause, TurnFailure

TABLE = "[model]"  # in a hint; the client puts the model's own table in its place

NEEDS_TOOLS = "the agent needs a model and a server that can call tools; `senpid setup` finds one"

_MAX_CLUE_CHARS = 4000

# OpenAI has a code for this. Every other server has words of its own.
_CONTEXT_FULL = (
    r"context[ _](length|window|size|limit)|maximum (model |allowed )?(context|length|prompt length|input length)"
    r"|(prompt|input)[ _](is[ _])?too[ _]long|prompt exceeds max|(input|prompt) token count.{0,40}exceeds"
    r"|exceeded model token limit|reduce the length of the messages|range of input length|request_too_large"
)
_OUTPUT_LIMIT = r"max_\w*tokens.{0,80}(maximum allowed number of output|at most \d+ completion)"
_NO_SUCH_MODEL = r"model_not_found|not a valid model|model.{0,200}(not found|does not exist)"
_NO_TOOLS = (
    r"not support (tool|function)|(tool|function).{0,30}not supported|support tool use|--jinja|--enable-auto-tool"
)
_SPENT = r"(insufficient|exceeded_current)_quota|usage[ _]limit|spend_limit|billing_error|credit balance"
# For an error that came after status 200, by its code or type.
_STATUSES = (
    (r"rate.?limit|resource_exhausted|slow_down|too_many_requests", 429),
    (r"overloaded|unavailable", 503),
    (r"server_error|api_error|internal|timeout", 500),
    (r"authentication|permission|invalid_api_key", 401),
    (r"invalid", 400),
)
_WAIT = r"(?:(?:try again|retry) (?:in|after)|retryDelay\W+) ?((?:\d+(?:\.\d+)? ?[a-z]+ ?){1,3})"
_UNITS = (("ms", 0.001), ("milli", 0.001), ("s", 1), ("m", 60), ("h", 3600), ("d", 86_400))


class Refusal(TurnFailure):
    """`clues` is what the server said, with its codes, in which to look for a cause. It may hold the key."""

    clues = ""


class Transient(Refusal):
    """A failure that a retry may cure, after `retry_after` seconds if the server named a time."""

    retry_after: float | None = None


def refusal(status: int, body: str, headers: Mapping[str, str]) -> Refusal:
    return _classify(status, _innermost(body), headers)


def stream_error(error: Any) -> Refusal:
    """An error that came after status 200."""
    error = _innermost(error)
    code = error.get("code")
    if str(code).isdecimal() and 400 <= int(str(code)) < 600:
        return _classify(int(str(code)), error, {})
    names = f"{code} {error.get('type')} {error.get('status')}"
    status = next((status for cue, status in _STATUSES if re.search(cue, names, re.I)), None)
    return _classify(status, error, {}, streamed=True)


def _innermost(error: Any, depth: int = 0) -> dict[str, Any]:
    """An error's members, out of whatever wraps them. A gateway's own give way to those of the server behind it."""
    if isinstance(error, str):
        try:
            parsed = msgspec.json.decode(error)
        except (ValueError, RecursionError):
            parsed = None
        error = parsed if isinstance(parsed, dict | list) else error
    if isinstance(error, list) and error:  # Gemini
        error = error[0]
    if not isinstance(error, dict) or depth > 4:
        return {"message": error}
    metadata = error.get("metadata")
    inner = error.get("error") or (metadata.get("raw") if isinstance(metadata, dict) else None)  # OpenRouter
    if not inner or (isinstance(inner, str) and "error" in error and error.get("message")):
        return error
    found = {key: value for key, value in _innermost(inner, depth + 1).items() if value}
    if isinstance(error.get("code"), int):
        found["inner_code"] = found.pop("code", None)
    return {key: value for key, value in error.items() if key != "error"} | found


def _classify(
    status: int | None, error: dict[str, Any], headers: Mapping[str, str], *, streamed: bool = False
) -> Refusal:
    said = error.get("message", error.get("detail", error))
    said = " ".join(str(said or "").split())
    others = (error.get(key) for key in ("code", "inner_code", "type", "param", "error_code", "details"))
    clues = f"{said[:_MAX_CLUE_CHARS]} {' '.join(str(each)[:_MAX_CLUE_CHARS] for each in others if each)}"
    message = f"the model server answered {'with an error' if streamed else status}" + (f": {said}" if said else "")
    cause, hint, is_transient = _cause(status, clues)
    if cause not in ("contextWindowExceeded", "usageLimitExceeded"):
        is_transient = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), is_transient)
    failure = (Transient if is_transient else Refusal)(cause, message, hint, status)
    failure.clues = clues
    wait = _seconds_to_wait(error, clues, headers)
    if isinstance(failure, Transient):
        failure.retry_after = wait
    if wait is not None and cause in ("usageLimitExceeded", "rateLimitExceeded"):
        failure.resets_at = math.ceil(time.time() + wait)
    return failure


def _cause(status: int | None, clues: str) -> tuple[Cause, str | None, bool]:
    """The cause, a hint, and whether it may pass."""

    def says(cue: str) -> bool:
        return bool(re.search(cue, clues, re.I))

    if status == 402 or (status != 401 and says(_SPENT)):
        return "usageLimitExceeded", None, False
    if status in (401, 403) or says("API key not valid"):
        return "unauthorized", f"check the key that api_key_env or api_key_file names in {TABLE}", False
    if status == 429:
        return "rateLimitExceeded", None, True
    if says(_OUTPUT_LIMIT):
        return "badRequest", f"set a lower max_output_tokens in {TABLE}", False
    if status == 413 or says(_CONTEXT_FULL):
        return "contextWindowExceeded", None, False
    if says(_NO_TOOLS) and not says("schema|effort"):
        return "badRequest", NEEDS_TOOLS, False
    if status and (status >= 500 or status in (408, 409)):
        return "internalServerError", None, True
    if status == 404 or says(_NO_SUCH_MODEL):
        return "modelNotFound", f"check name, base_url and api in {TABLE}", False
    if status and 300 <= status < 400:
        return "badRequest", f"redirects are not followed; set base_url in {TABLE} to the final address", False
    return "badRequest" if status else "other", None, False


def _seconds_to_wait(error: dict[str, Any], clues: str, headers: Mapping[str, str]) -> float | None:
    """However the server says it: in a header, in a member of the error, or in words."""
    metadata = error.get("metadata")
    passed_on = metadata.get("headers") if isinstance(metadata, dict) else None  # OpenRouter
    date = re.search(r"regain access on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) UTC", clues)  # Anthropic
    words = re.search(_WAIT, clues, re.I)
    milliseconds = _number(headers.get("retry-after-ms"))
    waits = (
        milliseconds and milliseconds / 1000,
        _until(headers.get("retry-after")),
        _until(error.get("resets_at")),
        _until(error.get("resets_in_seconds")),
        _duration(words[1]) if words else None,
        _until(f"{date[1]}T{date[2]}+00:00") if date else None,
        _until(passed_on.get("X-RateLimit-Reset")) if isinstance(passed_on, dict) else None,
        _until(headers.get("x-ratelimit-reset")) if headers.get("x-ratelimit-remaining") == "0" else None,
    )
    return next((max(wait, 0) for wait in waits if wait is not None), None)


def _number(value: object) -> float | None:
    return float(str(value)) if re.fullmatch(r"\d{1,15}(\.\d+)?", str(value)) else None


def _until(moment: object) -> float | None:
    """A number of seconds, a Unix time in seconds or milliseconds, or a date."""
    import email.utils

    if (number := _number(moment)) is not None:
        return number if number < 1e9 else (number / 1000 if number > 1e12 else number) - time.time()
    for parse in (datetime.datetime.fromisoformat, email.utils.parsedate_to_datetime):
        try:
            return parse(str(moment)).timestamp() - time.time()
        except (ValueError, OverflowError):
            continue
    return None


def _duration(text: str) -> float | None:
    """Such as "11.054s", "1m30s" or "20 seconds"."""
    parts = [
        float(amount) * size
        for amount, unit in re.findall(r"([\d.]{1,15}) ?([a-z]+)", text.lower())
        if (size := next((size for start, size in _UNITS if unit.startswith(start)), None))
    ]
    return sum(parts) if parts else None
