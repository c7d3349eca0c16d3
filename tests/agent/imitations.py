"""What real model servers demand and do, as rules for the scripted model."""

import itertools
import json
import re

from tests.support.model import Refuse, Verbatim, text_of


def events(*payloads):
    return Verbatim(tuple(f"data: {json.dumps(payload)}\n\n".encode() for payload in payloads))


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def turns_of(body):
    """A request in any API as a chat template sees it: each message's role, text, and call ids."""
    turns = []
    for item in body.get("messages") or body["input"]:
        kind, role, content = item.get("type"), item.get("role"), item.get("content")
        blocks = content if isinstance(content, list) else []
        if kind == "function_call":
            if turns[-1][0] != "assistant":
                turns.append(("assistant", "", []))
            turns[-1][2].append(item["call_id"])
        elif kind == "function_call_output" or role == "tool":
            turns.append(("tool", item.get("output", content), [item.get("call_id") or item["tool_call_id"]]))
        elif role == "assistant":
            ids = [each["id"] for each in (*item.get("tool_calls", ()), *blocks) if "id" in each]
            turns.append((role, text_of(content), ids))
        elif role == "user":
            results = [block for block in blocks if block["type"] == "tool_result"]
            turns += [("tool", block["content"], [block["tool_use_id"]]) for block in results]
            if not results or len(results) < len(blocks):
                turns.append((role, text_of(content), []))
    return turns


def strict_template(body):
    """Mistral's order of roles, and Anthropic's rules for empty text and for ids."""
    turns = turns_of(body)
    letters = "".join("C" if role == "assistant" and ids else role[0] for role, _, ids in turns)
    if not re.fullmatch(r"u(Ct+)*(au(Ct+)*)*", letters):
        return Refuse(400, f"conversation roles must alternate user/assistant/user/assistant: {letters}")
    calls, results = (
        [each for role, _, ids in turns if role == side for each in ids] for side in ("assistant", "tool")
    )
    if calls != results or len(set(calls)) < len(calls):
        return Refuse(400, "Not the same number of function calls and responses")
    if any(not text.strip() for role, text, ids in turns if role != "assistant" or not ids):
        return Refuse(400, "text content blocks must be non-empty")
    return None


def mistral(body):
    if "stream_options" in body:
        detail = [
            {"type": "extra_forbidden", "loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}
        ]
        return Refuse(422, body={"object": "error", "message": {"detail": detail}})
    for call_id in itertools.chain.from_iterable(ids for _, _, ids in turns_of(body)):
        if not re.fullmatch(r"[a-zA-Z0-9]{9}", call_id):
            return Refuse(400, f"Tool call id was {call_id} but must be a-z, A-Z, 0-9, with a length of 9.")
    return strict_template(body)


def deepseek(body):
    if any(message.get("tool_calls") and not message.get("reasoning_content") for message in body["messages"]):
        return Refuse(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    return None


def gemini(body):
    def refuse(message):
        return Refuse(400, body=[{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}])

    if "prompt_cache_key" in body:
        return refuse('Invalid JSON payload received. Unknown name "prompt_cache_key": Cannot find field.')
    if any("extra_content" not in message["tool_calls"][0] for message in body["messages"] if "tool_calls" in message):
        return refuse("Function call is missing a thought_signature in functionCall parts.")
    return None


class Ollama:
    """Drops the oldest messages until the prompt fits, then cuts what is left, and answers. A word is a token."""

    def __init__(self, model, window=4096, *, renders=True, tells=True):
        self.model, self.window, self.loaded, self.cut = model, window, False, []
        self.capabilities = ["completion", "tools"]
        model.judge = self._judge
        model.pages = {"/v1/models": {"data": [{"id": "mock-model:latest", "owned_by": "library"}]}}
        model.pages["/v1/chat/completions"] = self._render if renders else self._load
        if tells:
            model.pages["/api/ps"] = self._running
            model.pages["/api/show"] = lambda body: {"capabilities": self.capabilities}
            model.pages["/api/generate"] = self._load

    def _load(self, body):
        self.loaded = True
        return {"done": True}

    def _running(self, body):
        return {"models": [{"name": "mock-model:latest", "context_length": self.window}] * self.loaded}

    def _kept(self, body):
        self._load(body)
        texts = [text for _, text, _ in turns_of(body)]
        while (size := 600 + sum(len(text.split()) for text in texts)) > self.window and len(texts) > 1:
            del texts[0]
        return texts, size

    def _render(self, body):
        return {"_debug_info": {"rendered_template": " ".join(self._kept(body)[0])}}

    def _judge(self, body):
        texts, size = self._kept(body)
        self.model.input_tokens = min(size, self.window)
        if size > self.window or len(texts) < len(turns_of(body)):
            self.cut.append(body)
