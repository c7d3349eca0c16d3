"""The config's models, and which of them a thread's choice stands for."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from senpid.instance.agent_config import ModelConfig


class Models:
    """A choice is the NAME of a `[models.NAME]` table, a model's own name, or None for the default.

    Any other choice is taken for a further model at the default's server.
    """

    def __init__(self, default: ModelConfig, named: Mapping[str, ModelConfig]) -> None:
        self._configs: dict[str | None, ModelConfig] = {None: default}
        self._configs |= {table: replace(config, name=config.name or table) for table, config in named.items()}
        self._default = None if default.base_url else next(iter(named), None)
        self._tables: dict[str | None, str | None] = {
            config.name: table for table, config in reversed(self._configs.items()) if config.name and config.base_url
        }
        self._tables |= {table: table for table in named}
        self.configs = list(self._configs.values())
        self.learnt_windows: dict[tuple[str | None, str | None], Callable[[], int | None]] = {}  # of those in use
        self.default_name = self._default or default.name
        self.names = list(dict.fromkeys(filter(None, (self.default_name, *named))))  # as clients offer them

    def knows(self, choice: str | None) -> bool:
        return choice is None or choice in self._tables

    def table(self, choice: str | None) -> str | None:
        """The NAME of its `[models.NAME]` table, or None for `[model]`."""
        return self._tables.get(choice, self._default)

    def config(self, choice: str | None) -> ModelConfig:
        config = self._configs[self.table(choice)]
        return config if self.knows(choice) else replace(config, name=choice)

    def identity(self, choice: str | None) -> tuple[str | None, str | None]:
        """The same for all choices that stand for one model: its table and its own name."""
        return self.table(choice), self.config(choice).name

    def context_window(self, choice: str | None) -> int | None:
        learnt = self.learnt_windows.get(self.identity(choice))
        return learnt() if learnt else self.config(choice).context_window

    @property
    def has_several_servers(self) -> bool:
        return len({config.base_url for config in self.configs if config.base_url}) > 1
