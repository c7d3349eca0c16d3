"""The protocol's methods, by what they mean to the relay. One that is not named here passes as it came."""

START, RESUME, FORK = "thread/start", "thread/resume", "thread/fork"
UNSUBSCRIBE, LOADED_LIST = "thread/unsubscribe", "thread/loaded/list"
TERMINALS = "thread/backgroundTerminals/list"

LOADS = frozenset({START, RESUME, FORK})
STARTS_TURN = frozenset(
    {"turn/start", "review/start", "thread/compact/start", "thread/shellCommand", "thread/queue/start"}
)
USES_MODEL = (STARTS_TURN - {"thread/shellCommand"}) | {"thread/queue/add"}
RUNS_COMMAND = frozenset({"command/exec", "process/spawn"})  # outside any thread
CHANGES_RIGHTS = frozenset({"turn/start", "thread/settings/update"})
CHANGES_THREADS = LOADS | STARTS_TURN | CHANGES_RIGHTS
ACCOUNT_POLLS = frozenset({"account/rateLimits/read", "account/usage/read"})
POLLS = ACCOUNT_POLLS | {"initialize", LOADED_LIST, UNSUBSCRIBE}  # these are no sign of use

# Requests about a thread that work on its stored form, and so wake nothing. Any other one does.
READS = ACCOUNT_POLLS | {
    *("thread/read", "thread/turns/list", "thread/items/list", "thread/items/read", "thread/timeline/list"),
    *("thread/searchOccurrences", "thread/goal/get", "thread/queue/list", "thread/attachment/list"),
    *("thread/metadata/list", "thread/realtime/list"),
}
REMOVES = frozenset({"thread/archive", "thread/delete"})
WRITES = REMOVES | {"thread/name/set", "thread/metadata/update", "thread/readState/update", "thread/queue/delete"}

DESCRIBES_THREAD = frozenset({"thread/read", RESUME, "thread/metadata/update"})
LISTS_THREADS = frozenset({"thread/list", "thread/search"})

# Notifications
STATUS, CLOSED = "thread/status/changed", "thread/closed"
REMOVED = frozenset({"thread/archived", "thread/deleted"})
TURN_PROGRESS = frozenset({"turn/started", "turn/completed", "item/started", "item/completed"})
TEXT_DELTAS = frozenset({"item/agentMessage/delta", "item/plan/delta"})
GOAL_SNAPSHOTS = frozenset({"thread/goal/cleared", "thread/goal/updated"})
TOKEN_USAGE, MCP_STARTUP = "thread/tokenUsage/updated", "mcpServer/startupStatus/updated"
SETTINGS_UPDATED, RESOLVED = "thread/settings/updated", "serverRequest/resolved"
GREETINGS = frozenset({"configWarning", "remoteControl/status/changed"})
# Those about a thread that go to every client, and not only to its subscribers.
BROADCASTS = (REMOVED | GOAL_SNAPSHOTS) | {
    *(STATUS, CLOSED, "thread/unarchived", "thread/name/updated", "thread/readState/changed"),
    *("thread/section/changed", "thread/project/updated", "thread/attachment/updated"),
}
