"""Finding a model for the built-in agent, and adding it to the config.

Looking for one asks this machine's loopback address and reads the environment. A vendor is asked only once chosen.
"""

import asyncio
import json
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
import psutil

from senpid.agent.host import TurnFailure
from senpid.agent.model import facts
from senpid.agent.model.catalog import Models
from senpid.agent.model.client import ModelClient
from senpid.agent.model.vendors import VENDORS
from senpid.errors import ConfigError, SenpidError, UsageError
from senpid.instance.agent_config import ModelConfig
from senpid.instance.backends import BUILTIN
from senpid.instance.config import load_config, parse_config
from senpid.instance.files import make_private_folder, read_text, write_private
from senpid.instance.paths import Instance
from senpid.instance.settings import load_settings
from senpid.manage import instances
from senpid.manage.doctor.findings import FAIL, OK
from senpid.manage.doctor.models import context_size, survey, tool_support
from senpid.manage.services import missing_variables
from senpid.manage.status import service_of, status
from senpid.processes.tree import environment_of
from senpid.progress import Progress

LOCAL_SERVERS = {
    "ollama": ("Ollama", "http://127.0.0.1:11434/v1"),
    "llama.cpp": ("llama.cpp", "http://127.0.0.1:8080/v1"),
    "lmstudio": ("LM Studio", "http://127.0.0.1:1234/v1"),
}
PROVIDERS = (*LOCAL_SERVERS, *VENDORS)

_LOOK_SECONDS = 5.0
_RELOAD_SECONDS = 10.0
_NOT_FOR_CHAT = re.compile(r"embed|whisper|\btts\b|dall-e|moderation|transcribe|realtime|\bimage|\baudio|rerank|sora")


class Source(NamedTuple):
    """Somewhere that models can be had."""

    provider: str
    title: str
    config: ModelConfig  # with no name yet
    models: list[str] | None = None  # None until it has been asked


class Added(NamedTuple):
    choice: str  # by which a thread names it
    is_default: bool
    is_new: bool


def source_of(provider: str) -> Source:
    if provider in LOCAL_SERVERS:
        title, url = LOCAL_SERVERS[provider]
        return Source(provider, title, ModelConfig(base_url=url))
    vendor = VENDORS[provider]
    return Source(provider, vendor.title, ModelConfig(None, vendor.base_url, vendor.api, vendor.variable))


def with_settings(source: Source, settings: Mapping[str, str | None]) -> Source:
    """With keys of a model's table. A vendor's key is not taken along to another address."""
    given = {key: value for key, value in settings.items() if value is not None}
    fields = msgspec.to_builtins(source.config)
    if given.keys() & {"base_url", "api_key_file"}:
        fields["api_key_env"] = None
    try:
        return source._replace(config=msgspec.convert(fields | given, ModelConfig))
    except msgspec.ValidationError as error:
        problem = "the address must start with http:// or https://" if "regex" in str(error) else str(error)
        raise UsageError(problem) from None


def find_sources(instance: Instance) -> list[Source]:
    """The local servers that answer, and then the vendors whose key is in the environment."""

    async def look(provider: str) -> Source | None:
        with suppress(TurnFailure, TimeoutError):
            async with asyncio.timeout(_LOOK_SECONDS):
                source = await _with_models(instance, source_of(provider))
                return source if source.models is not None else None
        return None

    async def look_at_all() -> list[Source | None]:
        return await asyncio.gather(*map(look, LOCAL_SERVERS))

    vendors = [source_of(name) for name, vendor in VENDORS.items() if os.environ.get(vendor.variable, "").strip()]
    return [*filter(None, asyncio.run(look_at_all())), *vendors]


def list_models(instance: Instance, source: Source) -> list[str]:
    """Those that the agent can use, as far as the server says."""
    return source.models or asyncio.run(_with_models(instance, source)).models or []


async def _with_models(instance: Instance, source: Source) -> Source:
    client = ModelClient(source.config, instance.config_file)
    try:
        found = await facts.learn(client, "")
        if found.names is None:
            return source
        names = [name.removeprefix("models/") for name in found.names if not _NOT_FOR_CHAT.search(name)]
        if found.server in ("Ollama", "LM Studio"):
            about = await asyncio.gather(*(facts.learn(client, name) for name in names))
            names = [
                n
                for n, each in zip(names, about, strict=True)
                if each.calls_tools is not False and not each.is_embedding
            ]
        title = source.title if found.server in ("vendor", "unknown") else found.server
        return source._replace(title=title, models=[name.removesuffix(":latest") for name in names])
    finally:
        await client.close()


def check(instance: Instance, config: ModelConfig, progress: Progress) -> list[str]:
    """What the person should know of this model. Raises SenpidError if the agent could not work with it."""
    progress(f"checking {config.name}")
    found = asyncio.run(survey(config, instance.config_file))
    if found.server == "Ollama" and not found.is_listed:
        raise SenpidError(f"Ollama does not have {config.name}", f"run `ollama pull {config.name}`")
    warnings = [] if found.is_listed else [f"the server does not list {config.name}"]
    for level, message, fix in (tool_support(config, found), context_size(config, found)):
        if level == FAIL:
            raise SenpidError(message, fix)
        if level != OK:
            warnings.append(f"{message}: {fix}")
    return warnings


def add(instance: Instance, config: ModelConfig, table: str | None) -> Added:
    """As `[model]` if the config has none, or else as `[models.NAME]`. It only ever appends to the file."""
    path, old = instance.config_file, load_config(instance.config_file)
    models = Models(old.model, old.models)
    for choice in models.names:
        same = models.config(choice)
        if table in (None, choice) and (same.name, same.base_url, same.api) == (
            config.name,
            config.base_url,
            config.api,
        ):
            return Added(choice, choice == models.default_name, is_new=False)
    text = read_text(path, "config file") if path.exists() else ""
    if table is None and ("model" in tomllib.loads(text) or old.models):
        table = config.name
    if table in models.names:
        raise ConfigError(f"{path} has another model called {table}", "give this one its own name with --as NAME")
    addition = "\n" * (0 if not text else 1 if text.endswith("\n") else 2) + _as_toml(config, table)
    new = parse_config(text + addition, path)
    if path.exists():  # in place, since it may be a link into the person's dotfiles
        with open(path, "a", encoding="utf-8", newline="\r\n" if b"\r\n" in path.read_bytes() else "\n") as file:
            file.write(addition)
    else:
        if not path.parent.exists():
            make_private_folder(path.parent)
        write_private(path, addition.encode())
    choice = table or config.name or ""
    return Added(choice, Models(new.model, new.models).default_name == choice, is_new=True)


def _as_toml(config: ModelConfig, table: str | None) -> str:
    def quoted(text: str) -> str:
        if not (text and text.isprintable()):
            raise UsageError(f"{text!r} cannot be a setting")
        return json.dumps(text, ensure_ascii=False)

    heading = (
        "model" if table is None else f"models.{table if re.fullmatch(r'[A-Za-z0-9_-]+', table) else quoted(table)}"
    )
    keys = ("name", "base_url", "api", "api_key_env", "api_key_file")
    return f"[{heading}]\n" + "".join(f"{key} = {quoted(value)}\n" for key in keys if (value := getattr(config, key)))


def apply(instance: Instance, config: ModelConfig, progress: Progress) -> str | None:
    """Have a running instance take up the config. Returns what is left for the person to do."""
    settings = load_settings(instance, instances.running_flags(instance))
    if (kind := settings.kind) is not BUILTIN:
        return f"this instance runs {kind.name}; to use the model, run {instance.command('restart --backend builtin')}"
    found, variable = status(instance), config.api_key_env
    if manager := service_of(instance):
        if missing := missing_variables(instance, settings, manager.environment()):
            return f"{missing.message}: {missing.hint}"
        variable = None  # a service has it from its env_file, which a reload reads
    if not found["pid"]:
        return None
    try:
        if not variable or environment_of(psutil.Process(found["pid"])).get(variable) == os.environ.get(variable):
            instances.send_command(instance, "reload", progress, timeout=_RELOAD_SECONDS, now=False)
        elif found["clients"] or found["active_turns"]:
            return f"run {instance.command('restart')}, so that it gets ${variable}; that drops its clients"
        else:
            instances.restart(instance, {}, progress, timeout=None, now=False)
    except (SenpidError, psutil.Error) as error:
        return f"the running instance has not taken it up: {error}"
    return None
