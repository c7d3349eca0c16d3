"""What has changed on disk that only a `reload` would apply."""

import os
from pathlib import Path

from msgspec.structs import replace

from senpid.errors import SenpidError
from senpid.instance.codex_config import codex_home
from senpid.instance.config import Config
from senpid.instance.environment import backend_environment
from senpid.instance.files import fingerprint
from senpid.instance.flags import Flags
from senpid.instance.paths import Instance
from senpid.instance.settings import Settings, load_settings
from senpid.supervisor.process import BackendProcess, as_text


class Changes:
    """`status` asks each time, so files are read only when they look different."""

    def __init__(self, instance: Instance, flags: Flags) -> None:
        self._instance, self._flags = instance, flags
        self._seen: object = None
        self._found: list[str] = []

    def of(self, settings: Settings, process: BackendProcess | None) -> list[str]:
        files = [self._instance.config_file, *([Path(settings.env_file)] if settings.env_file else [])]
        if process and settings.kind.has_config:
            files.append(codex_home(process.environment) / "config.toml")
        seen = (settings, process and process.mark, [*map(fingerprint, files)])
        if seen != self._seen:
            self._seen, self._found = seen, self._compare(settings, process)
        return self._found

    def _compare(self, settings: Settings, process: BackendProcess | None) -> list[str]:
        try:
            found = [] if _is_same(load_settings(self._instance, self._flags), settings) else ["the config has changed"]
            # A sleeping backend gets its environment afresh when it wakes.
            now = backend_environment(self._instance, settings, os.environ) if process else {}
        except SenpidError as error:
            return [f"a reload would be refused: {error.message}"]
        now, before = as_text(now), process.configured_environment if process else {}
        names = sorted(name for name in {*now, *before} if now.get(name) != before.get(name))
        return [*found, f"the backend has not got the new value of {', '.join(names)}"] if names else found


def _is_same(new: Settings, old: Settings) -> bool:
    """Other instances' tables do not matter, nor where a value came from."""

    def essence(settings: Settings) -> object:
        own = None if settings.kind.forgets_rights else replace(settings.config, instances={})
        return settings._replace(sources={}, overridden=(), config=Config(), tables={}), own

    return essence(new) == essence(old)
