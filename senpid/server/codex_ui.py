"""What Codex's terminal UI needs that no other client does.

It shows a `warning` notification, but often not the words of an error. And it takes some settings
from its own config file, which knows nothing of senpid.
"""

from senpid.server.connection import Connection, notify

# By method, the commands that senpid lacks.
LACKING = {
    "account/logout": "senpid's built-in agent has no account to log out of. Its key is named in senpid's config.",
    "externalAgentConfig/detect": "senpid's built-in agent imports nothing. It reads CLAUDE.md and skills in place.",
    "feedback/save": "senpid's built-in agent collects no feedback. `senpid logs` shows its log.",
    "feedback/upload": "senpid's built-in agent sends no feedback to anyone.",
}
CHANGING_PERMISSIONS = (
    "To change this thread's permissions in Codex's terminal UI, quit and run `codex resume --last -s MODE -a POLICY`. "
    "With --remote, it takes those flags for a new thread only."
)
READ_ONLY = (
    "Codex's terminal UI asked for a read-only thread, so each change will need your approval. To work without that, "
    'start it with `-s workspace-write`, or put sandbox_mode = "workspace-write" in Codex\'s own config.toml.'
)


def is_ui(client: Connection) -> bool:
    return client.name == "codex-tui"


def warn(client: Connection, message: str | None) -> None:
    if message and is_ui(client):
        notify([client], "warning", {"threadId": None, "message": message})
