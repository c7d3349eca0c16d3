"""Changes to a request that some servers need, each learnt from the refusal that asks for it.

There is no list of servers and their quirks here, since a gateway can hide any model behind any address. A request
goes out in its best form. If it is refused in words that name a part of it, it goes again with that part changed.
Nothing had run, so nothing is repeated. A change that led to an answer is remembered.
"""

import re
from collections.abc import Iterator, Sequence

# These hold for every thread on the model.
FILL_REASONING = "fill reasoning"  # DeepSeek wants reasoning with each call, also with another model's
FILL_SIGNATURES = "fill signatures"  # and Gemini wants a signature
NO_CACHE_CONTROL = "no cache_control"
NO_CACHE_KEY = "no prompt_cache_key"
NO_EFFORT = "no effort "  # and the effort, since others may work
NO_INCLUDE = "no include"
NO_REASONING_BACK = "no reasoning back"
NO_STREAM_OPTIONS = "no stream_options"
NO_SUMMARY = "no summary"
NO_TEMPERATURE = "no temperature"
NO_TOOL = "no tool "  # and the tool's name
PLAIN_SCHEMAS = "plain schemas"
RENAME_LIMIT = "max_completion_tokens"
SHORT_IDS = "short ids"
THINKING_BUDGET = "thinking budget"

# These hold for one thread's history so far. Each is a member of `exchanges.Form`.
CALLS_AS_TEXT = "calls_as_text"
WITHOUT_IMAGES = "without_images"
WITHOUT_REASONING = "without_reasoning"

_LACKS_REASONING = r"reasoning_content.{0,80}(passed back|missing|required)|missing.{0,20}reasoning_content"
_LACKS_SIGNATURE = r"missing.{0,20}thought.?signature|thought.?signature.{0,40}(missing|required)"
_LACKS_THINKING = (
    r"thinking.{0,80}passed back|expected .?thinking|start with a thinking block|reasoning.{0,40}preserved"
)
_UNKNOWN_MEMBER = r"(unknown|unrecognized|unexpected|extra) (field|parameter|argument|input|key|propert)"

# In the order in which they are tried: the least loss first.
_CUES = (
    (NO_CACHE_KEY, r"prompt_cache_key"),
    (NO_CACHE_CONTROL, r"cache_control"),
    (NO_STREAM_OPTIONS, r"stream_options|include_usage"),
    (RENAME_LIMIT, r"max_completion_tokens"),
    (NO_SUMMARY, r"reasoning\W+summar|parameter\W+reasoning\b(?!\W+effort)"),
    (NO_INCLUDE, r"encrypted content is not supported|\binclude\W{0,3}(\[|is not|not )"),
    (
        SHORT_IDS,
        r"length (of )?9\b|\b9 (alphanumeric|characters)|"
        r"(tool_use|tool_call|call)\W?_?ids?\b.{0,60}(unique|pattern|duplicate|too long)|duplicate.{0,40}call.?id",
    ),
    (FILL_REASONING, _LACKS_REASONING),
    (FILL_SIGNATURES, _LACKS_SIGNATURE),
    (CALLS_AS_TEXT, f"{_LACKS_REASONING}|{_LACKS_SIGNATURE}|{_LACKS_THINKING}"),
    (NO_REASONING_BACK, r"messages.{0,80}reasoning.{0,80}(unsupported|not permitted|not allowed)"),
    (WITHOUT_REASONING, r"signature|encrypted.content|thinking.{0,80}modified|reasoning_(content|details)|\brs_\w+"),
    (NO_TEMPERATURE, r"temperature"),
    (THINKING_BUDGET, r"adaptive"),
    (
        NO_EFFORT,
        r"(\b|_)effort\b|reasoning value|"
        r"(not support|unsupported).{0,20}(thinking|reasoning)|thinking.{0,60}not supported",
    ),
    (WITHOUT_IMAGES, r"image|\bvision|multimodal"),
    (NO_CACHE_KEY, _UNKNOWN_MEMBER),
)
_ABOUT_SCHEMAS = r"schema|grammar|parameters|function_declarations"
_TOOL_NUMBER = r"(?:function_declarations\W(\d+))|\btools\W(\d+)\W+(?!function_declarations)"


def asked_for(refusal: str, tools: Sequence[str], effort: str | None) -> Iterator[str]:
    """The changes that these words may ask for. `tools` are the names of those offered, in order."""
    if re.search(_ABOUT_SCHEMAS, refusal, re.I) and "response_format" not in refusal:
        numbers = [int(number) for found in re.findall(_TOOL_NUMBER, refusal) for number in found if number]
        named = [name for name in tools if re.search(rf"\b{name}\b", refusal)]
        blamed = named or [tools[number] for number in numbers if number < len(tools)]
        yield from (NO_TOOL + name for name in blamed if name.startswith("mcp__"))
        yield PLAIN_SCHEMAS
    for adjustment, cue in _CUES:
        if re.search(cue, refusal, re.I):
            yield f"{NO_EFFORT}{effort}" if adjustment == NO_EFFORT else adjustment


def warning(adjustment: str) -> str | None:
    """What the person is told, if the change costs them something."""
    if adjustment.startswith(NO_TOOL):
        return f"The tool {adjustment.removeprefix(NO_TOOL)} is left out"
    if adjustment.startswith(NO_EFFORT):
        return f"The effort `{adjustment.removeprefix(NO_EFFORT)}` is left out"
    return {NO_TEMPERATURE: "The temperature is left out", WITHOUT_IMAGES: "Earlier images are left out"}.get(
        adjustment
    )
