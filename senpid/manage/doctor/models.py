"""Checks of the built-in agent's models: that each is there, has room, and can call tools."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from senpid.agent.host import TurnFailure
from senpid.agent.model import facts
from senpid.agent.model.api import ToolSpec
from senpid.agent.model.catalog import Models
from senpid.agent.model.client import ModelClient
from senpid.agent.model.context import how_to_enlarge, tool_tokens
from senpid.agent.model.facts import Facts
from senpid.agent.tools.built_in import BUILT_IN
from senpid.instance.agent_config import ModelConfig
from senpid.instance.backends import BUILTIN
from senpid.manage.doctor import mcp_servers
from senpid.manage.doctor.as_backend import run_as_backend
from senpid.manage.doctor.context import Context
from senpid.manage.doctor.findings import FAIL, OK, WARN, Verdict

_LOAD_SECONDS = 120.0
_ENOUGH_TOKENS = 16_000  # for the tools, a few files and some work on them


def presence(context: Context) -> Iterator[Verdict]:
    instance = context.instance
    if context.settings.kind is BUILTIN and not _surveys(context):
        yield WARN, "no model is set, so every turn will fail", f"run {instance.command('setup')}"
    for config, found in _surveys(context):
        if isinstance(found, TurnFailure):
            yield FAIL, f"{config.name}: {found.message}", found.hint or f"check its table in {instance.config_file}"
        elif found.names is None:
            yield (
                WARN,
                f"the server of {config.name} answers, but lists no models",
                f"try {instance.command('ask hello')}",
            )
        elif found.is_listed:
            yield OK, f"the endpoint offers {config.name}", None
        else:
            offered = ", ".join(found.names[:10]) or "none"
            message = f"the endpoint does not list {config.name}; it has {offered}"
            yield WARN, message, f"check name in {instance.config_file}"


def context_sizes(context: Context) -> Iterator[Verdict]:
    for config, found in _surveys(context):
        if isinstance(found, Facts):
            yield context_size(config, found, mcp_servers.offered_tools(context))


def tool_supports(context: Context) -> Iterator[Verdict]:
    return (tool_support(config, found) for config, found in _surveys(context) if isinstance(found, Facts))


def context_size(config: ModelConfig, found: Facts, mcp_tools: Sequence[ToolSpec] = ()) -> Verdict:
    real, stated = found.context_window, config.context_window
    window = min(filter(None, (real, stated)), default=None)
    if window is None:
        return (
            OK,
            f"the server of {config.name} does not state its context; a history is compacted when it overflows",
            None,
        )
    tools = [*(tool.spec for tool in BUILT_IN), *mcp_tools]
    used = tool_tokens(tools)
    fix = (how_to_enlarge(found.server) if window == real else "raise context_window") or "choose another model"
    size = f"{config.name} has a context of {window:,} tokens"
    if used > window / 2:
        fewer = "; or offer fewer tools, with enabled_tools in [mcp_servers]" if mcp_tools else ""
        return (
            FAIL if used > 0.8 * window else WARN,
            f"{size}, and its {len(tools)} tools take about {used:,}",
            fix + fewer,
        )
    if real and stated and stated > real:
        return WARN, f"{size}, though context_window says {stated:,}", f"{fix}; or remove context_window"
    if window < _ENOUGH_TOKENS:
        return WARN, f"{size}, which is little for coding", fix
    return OK, size, None


def tool_support(config: ModelConfig, found: Facts) -> Verdict:
    if found.calls_tools is None:
        return OK, f"the server does not state whether {config.name} can call tools", None
    if found.calls_tools:
        return OK, f"{config.name} can call tools", None
    fix = {
        "llama.cpp": "start llama-server with --jinja and a chat template that has tools, or ",
        "vLLM": "start vLLM with --enable-auto-tool-choice and --tool-call-parser, or ",
    }.get(found.server, "")
    return (
        FAIL,
        f"{config.name} cannot call tools, so it can neither read nor change files",
        f"{fix}choose another model",
    )


async def survey(config: ModelConfig, config_file: Path, table: str | None = None) -> Facts:
    """Raises TurnFailure. Ollama is made to load the model, since only then does it state the context."""
    client, name = ModelClient(config, config_file, table), config.name or ""
    try:
        found = await facts.learn(client, name)
        if found.server == "Ollama" and found.is_listed and found.calls_tools and not found.context_window:
            await facts.load_in_ollama(client, name, _LOAD_SECONDS)
            return replace(found, context_window=await facts.ollama_window(client, name))
        if found.calls_tools is None and found.server != "vendor":
            return replace(found, calls_tools=await facts.takes_tools(client, name, _LOAD_SECONDS))
        return found
    finally:
        await client.close()


@functools.lru_cache(1)
def _surveys(context: Context) -> list[tuple[ModelConfig, Facts | TurnFailure]]:
    models = Models(context.settings.config.model, context.settings.config.models)

    async def of(name: str) -> tuple[ModelConfig, Facts | TurnFailure]:
        config = models.config(name)
        try:
            return config, await survey(config, context.instance.config_file, models.table(name))
        except TurnFailure as failure:
            return config, failure

    async def of_all() -> list[tuple[ModelConfig, Facts | TurnFailure]]:
        # One by one, or Ollama would put out one model for the next before it was asked about it.
        return [await of(name) for name in models.names if models.config(name).base_url]

    return run_as_backend(context, of_all()) if context.settings.kind is BUILTIN else []
