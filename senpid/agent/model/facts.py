"""What a server tells of itself and its models."""

import asyncio
from collections.abc import Iterable
from typing import Literal, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from senpid.agent.history import UserEntry
from senpid.agent.host import TurnFailure
from senpid.agent.model import vendors
from senpid.agent.model.api import Request, ToolSpec
from senpid.agent.model.client import ModelClient
from senpid.agent.model.decoding import Lenient
from senpid.agent.model.failures import NEEDS_TOOLS
from senpid.agent.model.reply import Reply
from senpid.protocol.types import Json

T = TypeVar("T")

Server = Literal["Ollama", "llama.cpp", "LM Studio", "vLLM", "vendor", "unknown"]

TIMEOUT_SECONDS = 10.0


class Facts(Struct, frozen=True):
    """None means that the server does not say."""

    server: Server = "unknown"
    names: list[str] | None = None  # of all its models
    is_listed: bool = False
    context_window: int | None = None  # as it runs the model, which is often less than the model could take
    max_output_tokens: int | None = None
    calls_tools: bool | None = None
    is_embedding: bool = False


class _Context(Struct):
    n_ctx: int | None = None
    context_length: int | None = None


class _Listed(Struct):
    id: str
    owned_by: str | None = None
    meta: _Context | None = None  # llama.cpp
    max_model_len: int | None = None  # vLLM
    context_length: int | None = None  # OpenRouter
    supported_parameters: list[str] | None = None  # OpenRouter
    context_window: int | None = None  # Groq
    max_context_length: int | None = None  # Mistral
    max_input_tokens: int | None = None  # Anthropic
    max_tokens: int | None = None  # Anthropic


class _Listing(Struct):
    data: list[_Listed] | None = None


class _Capabilities(Struct):
    supports_tools: bool | None = None
    trained_for_tool_use: bool | None = None


class _Properties(Struct):
    """llama.cpp's /props."""

    default_generation_settings: _Context = field(default_factory=_Context)
    chat_template_caps: _Capabilities = field(default_factory=_Capabilities)


class _Instance(Struct):
    id: str = ""
    config: _Context = field(default_factory=_Context)


class _Local(Struct):
    """An entry of Ollama's /api/ps, with the first two members, or of LM Studio's /api/v1/models."""

    name: str = ""
    context_length: int | None = None
    key: str = ""
    type: str = ""
    loaded_instances: list[_Instance] = []
    capabilities: _Capabilities = field(default_factory=_Capabilities)


class _Locals(Struct):
    models: list[_Local] | None = None
    data: object = None  # only a server that gives its list of models at any path has this


class _Shown(Struct):
    """Ollama's /api/show."""

    capabilities: list[str] | None = None


async def learn(client: ModelClient, name: str) -> Facts:
    """Raises TurnFailure if the server cannot be reached, or refuses to list its models."""
    listing = _decoded(_Listing, await client.fetch(f"{client.base_path}/models", TIMEOUT_SECONDS))
    models = (listing and listing.data) or []
    entry = next((each for each in models if each.id in _spellings(name)), None)
    facts = Facts(names=[each.id for each in models] if listing and listing.data is not None else None)
    owners = {each.owned_by for each in models}
    if "llamacpp" in owners and len(models) == 1:  # it answers to any name
        entry = models[0]
    if client.host in vendors.HOSTS:
        facts = replace(facts, server="vendor")
        if name and not entry and "/" not in name:  # an alias, or a model on a later page
            entry = await _ask(client, _Listed, f"{client.base_path}/models/{quote(name)}")
    facts = _with_entry(facts, entry) if entry else facts
    if facts.server == "vendor":
        return facts
    if "vllm" in owners:
        return replace(facts, server="vLLM")
    if "llamacpp" in owners:
        return await _of_llama_cpp(client, facts)
    return await _of_ollama(client, facts, name) or await _of_lm_studio(client, facts, name) or facts


async def ollama_window(client: ModelClient, name: str) -> int | None:
    """Ollama tells it only while the model is loaded."""
    running = await _ask(client, _Locals, f"{_root(client)}/api/ps")
    return _window_among(running.models or (), name) if running else None


async def load_in_ollama(client: ModelClient, name: str, seconds: float) -> None:
    await client.fetch(f"{_root(client)}/api/generate", seconds, {"model": name})


async def takes_tools(client: ModelClient, name: str, seconds: float) -> bool | None:
    """For a server that does not say: try a tiny request with a tool. This alone costs a few tokens."""
    tool = ToolSpec("wait", "Do nothing.", {"type": "object", "properties": {}})
    request = Request(model=name, instructions="Be brief.", tools=[tool], max_output_tokens=16)
    body = client.api.body(request, [msgspec.json.encode(client.api.user(UserEntry("Say ok.")))])
    try:
        async with asyncio.timeout(seconds):
            await client.stream(msgspec.json.encode(body), Reply(None))
    except TurnFailure as failure:
        return False if failure.hint == NEEDS_TOOLS else None
    except TimeoutError:
        return None
    return True


def _with_entry(facts: Facts, entry: _Listed) -> Facts:
    windows = (
        *(entry.meta and entry.meta.n_ctx, entry.max_model_len, entry.context_length),
        *(entry.context_window, entry.max_context_length, entry.max_input_tokens),
    )
    return replace(
        facts,
        is_listed=True,
        context_window=next((each for each in windows if isinstance(each, int) and each > 0), None),
        max_output_tokens=entry.max_tokens,
        calls_tools=None if entry.supported_parameters is None else "tools" in entry.supported_parameters,
    )


async def _of_llama_cpp(client: ModelClient, facts: Facts) -> Facts:
    properties = await _ask(client, _Properties, f"{_root(client)}/props") or _Properties()
    window = properties.default_generation_settings.n_ctx or facts.context_window
    return replace(
        facts, server="llama.cpp", context_window=window, calls_tools=properties.chat_template_caps.supports_tools
    )


async def _of_ollama(client: ModelClient, facts: Facts, name: str) -> Facts | None:
    running = await _ask(client, _Locals, f"{_root(client)}/api/ps")
    if not running or running.models is None or running.data:
        return None
    shown = await _ask(client, _Shown, f"{_root(client)}/api/show", {"model": name}) if name else None
    abilities = shown and shown.capabilities
    return replace(
        facts,
        server="Ollama",
        names=facts.names or [],
        context_window=_window_among(running.models, name),
        calls_tools="tools" in abilities if abilities else None,
        is_embedding=bool(abilities and "embedding" in abilities),
    )


async def _of_lm_studio(client: ModelClient, facts: Facts, name: str) -> Facts | None:
    found = await _ask(client, _Locals, f"{_root(client)}/api/v1/models")
    if not found or found.models is None or found.data:
        return None
    entry = next((m for m in found.models if name in (m.key, *(each.id for each in m.loaded_instances))), _Local())
    instances = sorted(entry.loaded_instances, key=lambda instance: instance.id != name)
    return replace(
        facts,
        server="LM Studio",
        context_window=instances[0].config.context_length if instances else None,
        calls_tools=entry.capabilities.trained_for_tool_use or None,  # it gives other models tools by a prompt
        is_embedding=entry.type == "embedding",
    )


def _window_among(running: Iterable[_Local], name: str) -> int | None:
    wanted = [spelling.lower() for spelling in _spellings(name)]
    return next((each.context_length for each in running if each.name.lower() in wanted), None) or None


def _spellings(name: str) -> tuple[str, ...]:
    return name, f"{name}:latest", f"models/{name}"  # Ollama's, and Gemini's


def _root(client: ModelClient) -> str:
    return client.base_path.removesuffix("/v1")


async def _ask(client: ModelClient, kind: type[T], path: str, body: Json | None = None) -> T | None:
    """For a path that only some servers have, so that any failure just means no."""
    try:
        return _decoded(kind, await client.fetch(path, TIMEOUT_SECONDS, body))
    except TurnFailure:
        return None


def _decoded(kind: type[T], data: bytes | None) -> T | None:
    try:
        return Lenient(kind).decode(data) if data else None
    except (ValueError, RecursionError):
        return None
