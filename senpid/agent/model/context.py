"""Making sure that the model saw the whole prompt, and saying what to do when it cannot.

Most servers refuse a prompt that does not fit. Ollama and LM Studio drop a part of it and answer all the same.
There are two guards against that. Ollama is asked beforehand, which is exact. And the usage that any server
reports is checked afterwards; where a cut is to be feared, the answer is held back until then.
"""

import collections
import os
from collections.abc import Sequence

import msgspec

from senpid.agent.history import AssistantEntry, Entry, NoteEntry
from senpid.agent.host import TokenUsage, TurnFailure
from senpid.agent.model.api import Request, ToolSpec
from senpid.agent.model.chat import ChatApi
from senpid.agent.model.client import ModelClient
from senpid.agent.model.exchanges import Form
from senpid.agent.model.facts import Facts, Server
from senpid.agent.model.transcript import Transcript
from senpid.agent.text import CHARS_PER_TOKEN, count_words

CUTTING_SERVERS = ("Ollama", "LM Studio")
ADVISED_WINDOW = 32_768

_MIN_BELIEVED_TOKENS = 512  # a lower count comes from a server that does not really count
_ANSWER_ROOM = " 0" * 64  # at least as many tokens, kept free for the answer


async def fits_in_ollama(
    client: ModelClient, request: Request, entries: Sequence[Entry], form: Form, seconds: float
) -> bool | None:
    """Have Ollama render the prompt without running it. None if it does not.

    It drops the oldest messages until the rest fits. So a mark in a first message survives only if all of it fits.
    """
    api, mark = ChatApi(), os.urandom(8).hex()
    opening: list[Entry] = [NoteEntry(mark + _ANSWER_ROOM), AssistantEntry("ok")]
    history = Transcript([*opening, *entries]).encoded(api, form)
    body = api.body(request, history) | {"stream": False, "max_tokens": 1, "_debug_render_only": True}
    body.pop("stream_options", None)
    try:
        answer = await client.fetch(client.base_path + api.path, seconds, body)
    except TurnFailure:
        return None  # the real request will meet the same fault, and deal with it
    return mark.encode() in answer if answer and b'"rendered_template"' in answer else None


def cut_to(usage: TokenUsage, request: Request, transcript: Transcript) -> int | None:
    """The size of the context, if the count is a power of two well below what was sent. That is how a cut looks."""
    size = usage.input_tokens + usage.input_tokens % 2  # some keep one token free
    is_round = size >= 2 * _MIN_BELIEVED_TOKENS and size.bit_count() == 1
    return (
        size
        if is_round and max(transcript.tokens(), transcript.estimate() + fixed_tokens(request)) > 1.1 * size
        else None
    )


def is_too_few(usage: TokenUsage, request: Request, transcript: Transcript) -> bool:
    """No tokenizer makes fewer tokens than there are words."""
    if usage.input_tokens < _MIN_BELIEVED_TOKENS:
        return False
    return usage.input_tokens < 0.9 * (transcript.words() + count_words(request.instructions))


def fixed_tokens(request: Request) -> int:
    """An estimate of what every request holds besides the history."""
    return len(request.instructions) // CHARS_PER_TOKEN + tool_tokens(request.tools)


def tool_tokens(tools: Sequence[ToolSpec]) -> int:
    return len(msgspec.json.encode(tools)) // CHARS_PER_TOKEN


def how_to_enlarge(server: Server) -> str | None:
    return {
        "Ollama": f"restart Ollama with OLLAMA_CONTEXT_LENGTH={ADVISED_WINDOW} or more, or raise the model's num_ctx",
        "llama.cpp": f"restart llama-server with -c {ADVISED_WINDOW} or more",
        "LM Studio": "load the model in LM Studio with a larger context length",
        "vLLM": "restart vLLM with a larger --max-model-len",
        "unknown": "give the model a larger context at its server (for Ollama, with OLLAMA_CONTEXT_LENGTH)",
    }.get(server)


def explain(failure: TurnFailure, request: Request, transcript: Transcript, facts: Facts) -> TurnFailure:
    """For a prompt that no compaction can make fit: what fills the context, and what would help."""
    sizes = {
        "the conversation": transcript.estimate(),
        "the instructions": len(request.instructions) // CHARS_PER_TOKEN,
        f"the {len(request.tools)} tools": tool_tokens(request.tools),
    }
    largest = max(sizes, key=sizes.__getitem__)
    servers = collections.Counter(tool.name.split("__")[1] for tool in request.tools if tool.name.startswith("mcp__"))
    less = None
    if largest == "the conversation":
        less = "send a shorter message"
    elif largest == "the instructions":
        less = "shorten AGENTS.md, or turn off some skills"
    elif servers:
        server, count = servers.most_common(1)[0]
        less = f"offer fewer tools: enabled_tools in [mcp_servers.{server}] chooses among its {count}"
    window = f"The model's context holds {facts.context_window:,} tokens. " if facts.context_window else ""
    shares = ", ".join(f"{size / sum(sizes.values()):.0%} {part}" for part, size in sizes.items())
    message = f"{failure.message.rstrip('.')}. {window}By length, the prompt is {shares}"
    hint = "; or ".join(filter(None, (how_to_enlarge(facts.server), less))) or "choose a model with a larger context"
    return TurnFailure("contextWindowExceeded", message, hint, failure.http_status)
