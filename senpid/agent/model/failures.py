"""What a model server's refusal means, and whether asking again can help."""

import re
from typing import Any

import msgspec

from senpid.agent.host import Cause, TurnFailure

# OpenAI has a code for this. llama.cpp, vLLM, Ollama and OpenRouter each have their own words.
_CONTEXT_FULL = re.compile(
    r"context[ _](length|window|size)|maximum (model )?(context|length)|(prompt|input) is too long", re.I
)
_NO_SUCH_MODEL = re.compile(r"model_not_found|not a valid model|model.{0,200}(not found|does not exist)", re.I)
_STATUS_OF_CODE = {"server_error": 500, "rate_limit_exceeded": 429}


class Transient(TurnFailure):
    """A failure that a retry may cure, after `retry_after` seconds if the server named a time."""

    retry_after: float | None = None


def refusal(status: int, body: str) -> TurnFailure:
    try:
        parsed = msgspec.json.decode(body)
    except (msgspec.DecodeError, RecursionError):
        parsed = body
    return _classify(status, parsed.get("error") or parsed if isinstance(parsed, dict) else body)


def stream_error(error: Any) -> TurnFailure:
    """An error that came as an event, after status 200."""
    code = error.get("code") if isinstance(error, dict) else None
    return _classify(code if isinstance(code, int) else _STATUS_OF_CODE.get(str(code)), error)


def _classify(status: int | None, error: Any) -> TurnFailure:
    fields = error if isinstance(error, dict) else {}
    said = " ".join(str(fields.get("message") or error).split())
    clues = f"{fields.get('code')} {fields.get('type')} {said[:2000]}"
    message = f"the model server answered {status or 'with an error'}" + (f": {said}" if said else "")
    cause: Cause = "badRequest" if status else "other"
    hint = None
    if status in (401, 403):
        cause, hint = "unauthorized", "check the key that api_key_env or api_key_file names in [model]"
    elif status == 402 or "insufficient_quota" in clues:
        cause = "usageLimitExceeded"
    elif status == 429:
        return Transient("rateLimitExceeded", message, http_status=status)
    elif status == 413 or _CONTEXT_FULL.search(clues):
        cause, hint = "contextWindowExceeded", "send a shorter message, or start a new thread"
    elif status and (status >= 500 or status == 408):
        return Transient("internalServerError", message, http_status=status)
    elif status == 404 or _NO_SUCH_MODEL.search(clues):
        cause, hint = "modelNotFound", "check name, base_url and api in [model]"
    elif status and 300 <= status < 400:
        hint = "redirects are not followed; set base_url in [model] to the final address"
    return TurnFailure(cause, message, hint, status)
