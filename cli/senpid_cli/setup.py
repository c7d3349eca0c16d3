"""`setup`."""

import shlex
import sys
import typing
from collections.abc import Sequence

import click
from msgspec.structs import replace

from senpid.errors import SenpidError, UsageError
from senpid.instance.agent_config import ApiName, ModelConfig
from senpid.instance.config import load_config
from senpid.instance.paths import Instance
from senpid.manage import model_setup
from senpid.manage.model_setup import PROVIDERS, Source
from senpid_cli.common import command, json_option, note, print_json, safe, say, styled

_MAX_SHOWN = 30


@command()
@click.option("--provider", type=click.Choice(PROVIDERS), metavar="NAME", help=f"One of {', '.join(PROVIDERS)}.")
@click.option("--url", "base_url", metavar="URL", help="A server's address, up to and including /v1.")
@click.option("--model", metavar="NAME", help="The model, by its name at the server.")
@click.option("--api", type=click.Choice(typing.get_args(ApiName)), help="The API to use there.")
@click.option("--key-env", "api_key_env", metavar="VARIABLE", help="The variable that holds the key.")
@click.option("--key-file", "api_key_file", type=click.Path(resolve_path=True), help="The file that holds the key.")
@click.option("--as", "table", metavar="NAME", help="Add it as [models.NAME].")
@click.option("--no-check", is_flag=True, help="Do not ask the server about the model.")
@click.option("--list", "only_list", is_flag=True, help="Print what is found, and change nothing.")
@json_option
def setup(
    instance: Instance,
    provider: str | None,
    model: str | None,
    table: str | None,
    no_check: bool,
    only_list: bool,
    as_json: bool,
    **settings: str | None,
) -> None:
    """Choose a model for the built-in agent.

    It looks for Ollama, llama.cpp and LM Studio on this machine, and for vendors' keys in the environment. No vendor
    is contacted until you choose it. The config keeps all that it has.

    \b
    Examples:
      senpid setup
      senpid setup --provider ollama --model qwen3-coder
      senpid setup --url http://gpu-box:8000/v1 --as big
    """
    load_config(instance.config_file)  # a mistake in it should come before any question
    can_ask = _is_terminal() and not as_json
    if provider or settings["base_url"]:
        named = model_setup.source_of(provider) if provider else Source("url", "the server", ModelConfig())
        sources = [model_setup.with_settings(named, settings)]
        if only_list:
            sources = [each._replace(models=model_setup.list_models(instance, each)) for each in sources]
    else:
        sources = model_setup.find_sources(instance)
    if only_list:
        _list(sources, as_json)
        return
    if not (provider or settings["base_url"]):
        sources = [model_setup.with_settings(_choose_source(sources, can_ask), settings)]
    (source,) = sources
    config = replace(source.config, name=model or _choose_model(instance, source, can_ask))
    warnings = [] if no_check else model_setup.check(instance, config, note)
    added = model_setup.add(instance, config, table)
    warnings += filter(None, [model_setup.apply(instance, config, note)])
    if as_json:
        outcome = {"status": "added" if added.is_new else "unchanged", "model": added.choice}
        print_json(outcome | {"default": added.is_default, "config": str(instance.config_file), "warnings": warnings})
        return
    for warning in warnings:
        click.echo(f"{styled('warning:', 'yellow')} {safe(warning)}", err=True)
    say(f"{added.choice} is {'now' if added.is_new else 'already'} in {instance.config_file}")
    choosing = "" if added.is_default else f" --model {shlex.quote(added.choice)}"
    note(f"Try {instance.command(f'ask{choosing} hello')}")


def _is_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def _described(source: Source) -> str:
    if source.models is None:
        return f"{source.title}, with the key in ${source.config.api_key_env}"
    return f"{source.title} at {source.config.base_url}: {', '.join(source.models) or 'no model that can call tools'}"


def _list(sources: Sequence[Source], as_json: bool) -> None:
    if as_json:
        keys = ("base_url", "api", "api_key_env")
        print_json(
            [{"provider": s.provider, "models": s.models} | {k: getattr(s.config, k) for k in keys} for s in sources]
        )
        return
    for source in sources:
        say(f"{source.provider:<12}{_described(source)}")


def _choose_source(sources: Sequence[Source], can_ask: bool) -> Source:
    if not sources:
        hint = "start Ollama, llama.cpp or LM Studio; or export a key such as ANTHROPIC_API_KEY; or give --url"
        raise SenpidError("no model server is running here, and no vendor's key is in the environment", hint)
    if not can_ask:
        raise UsageError(
            "there is no terminal to ask at", f"choose with --provider: found {', '.join(s.provider for s in sources)}"
        )
    for number, source in enumerate(sources, 1):
        note(f"{number:>3}. {_described(source)}")
    return sources[click.prompt("Which one", 1, type=click.IntRange(1, len(sources)), err=True) - 1]


def _choose_model(instance: Instance, source: Source, can_ask: bool) -> str:
    names = model_setup.list_models(instance, source)
    if len(names) == 1:
        return names[0]
    if not names:
        hint = "get one, as with `ollama pull qwen3-coder`" if source.title == "Ollama" else "name one with --model"
        raise SenpidError(f"{source.title} lists no model that can call tools", hint)
    if not can_ask:
        raise UsageError(
            f"{source.title} has {len(names)} models", f"choose with --model: {', '.join(names[:_MAX_SHOWN])}"
        )
    shown = names
    while True:
        for number, name in enumerate(shown[:_MAX_SHOWN], 1):
            note(f"{number:>3}. {name}")
        if len(shown) > _MAX_SHOWN:
            note(f"     and {len(shown) - _MAX_SHOWN} more; type part of a name to see those")
        typed: str = click.prompt("Which model", "1", err=True).strip()
        if typed.isdecimal() and 1 <= int(typed) <= min(len(shown), _MAX_SHOWN):
            return shown[int(typed) - 1]
        if typed in names:
            return typed
        shown = [name for name in names if typed.lower() in name.lower()] or names
