"""What senpid knows of particular agents. It is all data: no code elsewhere asks which agent it runs."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from senpid.agent.host import TurnFailure
from senpid.protocol.overrides import merged
from senpid.protocol.types import Json

Level = Literal["read-only", "asking", "unrestricted"]


class Setup(NamedTuple):
    """What an agent is started with. It takes a restart to change that."""

    variables: Mapping[str, Json] = {}  # each holds JSON, which is merged with what the user has there
    session_meta: Json = {}  # the `_meta` of the request that opens its session  # noqa: RUF012

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        environment = dict(base)
        for name, ours in self.variables.items():
            try:
                theirs = msgspec.json.decode(base.get(name) or "{}", type=Json)
            except msgspec.DecodeError:
                raise TurnFailure("other", f"{name} is no JSON object, so senpid cannot add to it") from None
            environment[name] = msgspec.json.encode(merged(theirs, ours)).decode()
        return environment


class Preset(NamedTuple):
    modes: tuple[str, ...] = ()  # from narrow to wide
    asking_mode: str | None = None  # the widest in which it asks before it acts; None if that is not up to the mode
    plan_mode: str = "plan"
    setups: Mapping[Level, Setup] = {}  # an agent with none for "read-only" cannot be made so
    commands: tuple[str, ...] = ()  # slash commands that it has, whether or not it lists them
    login: str | None = None
    retry_notification: str | None = None  # the method by which it says that it will ask its model again

    def is_within(self, mode: str, limit: str) -> bool:
        """Whether `mode` is known to be no wider than `limit`."""
        if mode in self.modes and limit in self.modes:
            return self.modes.index(mode) <= self.modes.index(limit)
        return mode == limit or mode in self.modes[:1]


class Program(NamedTuple):
    """An instance's agent."""

    command: Sequence[str]
    preset: Preset
    start_seconds: float
    hang_seconds: float

    @property
    def name(self) -> str:
        return os.path.basename(self.command[0])


def _claude(**options: object) -> Setup:
    # By default, its plan mode lets a classifier approve commands. And it retries a wrong key for minutes, in silence.
    usual = {"settings": {"useAutoModeDuringPlan": False}}
    retries = [{"type": "system", "subtype": "api_retry"}]
    return Setup(session_meta={"claudeCode": {"options": merged(usual, options), "emitRawSDKMessages": retries}})


# Its plan mode makes worktrees, and runs the commands that the user's rules allow. An `ask` rule beats those, and not
# a `deny`. It usually searches with commands, and has tools for that only when they are named.
_CLAUDE_WRITERS = ("Bash", "Monitor", "mcp__*", "EnterWorktree", "Agent(isolation:*)", "Workflow", "CronCreate")
_CLAUDE_READ_ONLY = _claude(
    settings={"permissions": {"ask": _CLAUDE_WRITERS}}, allowedTools=("Grep(./**)", "Glob(./**)")
)


CLAUDE = Preset(
    modes=("plan", "default", "acceptEdits", "auto", "bypassPermissions"),
    asking_mode="default",
    setups={"read-only": _CLAUDE_READ_ONLY, "asking": _claude(), "unrestricted": _claude()},
    commands=("compact",),
    login="log in with `claude-agent-acp --cli auth login`, or set ANTHROPIC_API_KEY",
    retry_notification="_claude/sdkMessage",
)

# In opencode the last rule that matches wins, and rules from the environment come after the user's, so ours would
# turn the user's "deny" into "ask". But a key that is also in `tools` is moved to the front. Each key is a pattern,
# so that it is none of the user's keys. MCP tools are called SERVER_TOOL.
_ACTIONS = ("bash*", "edit*", "webfetch*", "*_*")
# opencode does not pass on what a sub-agent asks, and would wait for ever. So only `explore` runs, and asks nothing.
_OPENCODE_RULES: Json = dict.fromkeys(_ACTIONS, "ask") | {"task*": {"*": "deny", "explore": "allow"}}


def _opencode(denied_in_plan: Sequence[str]) -> Setup:
    denied = {"plan": denied_in_plan, "explore": _ACTIONS}
    config = {
        "tools": dict.fromkeys(_OPENCODE_RULES, False),
        "permission": _OPENCODE_RULES,
        "agent": {name: {"permission": dict.fromkeys(keys, "deny")} for name, keys in denied.items()},
    }
    return Setup({"OPENCODE_CONFIG_CONTENT": config})


OPENCODE = Preset(
    modes=("plan", "build"),
    setups={"read-only": _opencode(("bash*", "edit*", "*_*", "task*")), "asking": _opencode(("edit*",))},
    commands=("compact",),
    login="log in with `opencode auth login`",
)


def preset_of(kind: str) -> Preset:
    return {"claude": CLAUDE, "opencode": OPENCODE}.get(kind, Preset())
