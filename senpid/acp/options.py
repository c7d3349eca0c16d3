"""A session's mode, model and effort. ACP has config options for all three, and older ways for the first two."""

from typing import Literal, get_args

from msgspec import Struct

from senpid.acp.messages import SessionState, Value
from senpid.protocol.types import Json

Category = Literal["model", "thought_level", "mode"]
CATEGORIES: tuple[Category, ...] = get_args(Category)  # a new model can change the other two, so it comes first


class Choice(Struct, frozen=True):
    id: str
    name: str
    description: str = ""


class Option(Struct):
    current: str
    choices: list[Choice]
    config_id: str | None = None  # None if it is set in the older way

    @property
    def ids(self) -> list[str]:
        return [choice.id for choice in self.choices]

    def setter(self, category: Category, value: str) -> tuple[str, Json]:
        """The method that sets it, and its params."""
        if self.config_id is None:
            return f"session/set_{category}", {f"{category}Id": value}
        return "session/set_config_option", {"configId": self.config_id, "value": value}


Options = dict[Category, Option]


def updated(options: Options, state: SessionState) -> Options:
    """A list of config options is always the whole list."""
    kept = {key: option for key, option in options.items() if option.config_id is None or state.config_options is None}
    if modes := state.modes:
        kept["mode"] = Option(modes.current_mode_id, _choices(modes.available_modes))
    if models := state.models:
        kept["model"] = Option(models.current_model_id, _choices(models.available_models))
    for each in reversed(state.config_options or ()):  # of two in one category, the first counts
        for category in CATEGORIES:
            if category == (each.category or each.id) and isinstance(each.current_value, str):
                kept[category] = Option(each.current_value, _choices(each.options or []), each.id)
    return kept


def _choices(values: list[Value]) -> list[Choice]:
    flat = [each for value in values for each in ([value] if value.options is None else value.options)]
    return [Choice(each.value or each.id or each.model_id, each.name, each.description or "") for each in flat]
