"""What is particular to each kind of backend."""

import sys
from typing import NamedTuple

from senpid.instance.durations import NEVER

_LISTEN = ("--listen", "unix://{socket}")
_MODEL_VENDORS = ("CEREBRAS", "DEEPSEEK", "GEMINI", "GROQ", "MISTRAL", "OPENROUTER", "XAI", "ZAI")


class BackendKind(NamedTuple):
    name: str
    command: tuple[str, ...]
    check_arguments: tuple[str, ...] | None = None  # the program exits 0 on these if it can run at all
    config_check_arguments: tuple[str, ...] | None = None  # and on these if it can load its config
    idle_timeout: float = NEVER
    exit_seconds: float = 5.0  # from SIGTERM to SIGKILL
    variables: tuple[str, ...] = ()  # patterns of the environment variables that it reads
    forgets_rights: bool = True  # a bare resume may widen a thread's rights
    stores_threads_late: bool = False  # not before their first turn
    has_config: bool = False  # Codex's, with its defaults for new threads
    echoes_resume: bool = False  # it tells every client the thread's goal at each resume
    names_clients: bool = False  # in the userAgent of its `initialize` reply
    speaks_acp: bool = False  # its command is an ACP agent's, which senpid's own app-server runs for each thread


BUILTIN = BackendKind(
    "builtin",
    # The same server as `senpid app-server`, without the time that importing the CLI takes.
    (sys.executable, "-P", "-m", "senpid.server", *_LISTEN),
    check_arguments=("-P", "-c", "import senpid.server.main"),
    idle_timeout=600.0,
    forgets_rights=False,
    echoes_resume=True,
    names_clients=True,
)
CODEX = BackendKind(
    "codex",
    ("codex", "app-server", *_LISTEN),
    check_arguments=("--version",),
    config_check_arguments=("features", "list"),
    idle_timeout=600.0,
    variables=(
        "CODEX_HOME",
        "CODEX_SQLITE_HOME",
        "CODEX_CA_CERTIFICATE",
        "CODEX_ACCESS_TOKEN",
        "CODEX_API_KEY",
        "CODEX_OSS_*",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "GOOGLE_CLOUD_*",
        "CLOUDSDK_CONFIG",
        "OPENAI_*",
    ),
    stores_threads_late=True,
    has_config=True,
    echoes_resume=True,
    names_clients=True,
)
SENPI = BackendKind(
    "senpi",
    ("senpi", "app-server", *_LISTEN),
    check_arguments=("--version",),
    exit_seconds=20.0,
    variables=(
        "SENPI_*",
        "PI_*",
        "ANTHROPIC_*",
        "OPENAI_*",
        *(f"{vendor}_API_KEY" for vendor in _MODEL_VENDORS),
    ),
)
COMMAND = BackendKind("command", (), variables=("*",))

# What senpid knows of each ACP agent's modes is in senpid/acp/presets.py.
ACP = BUILTIN._replace(name="acp", command=(), check_arguments=None, variables=("*",), speaks_acp=True)
_CLOUDS = ("AWS_*", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_*", "CLOUDSDK_CONFIG")
CLAUDE = ACP._replace(
    name="claude",
    command=("claude-agent-acp",),
    variables=("ANTHROPIC_*", "CLAUDE_*", "DISABLE_*", "CLOUD_ML_REGION", "VERTEX_*", *_CLOUDS),
)
OPENCODE = ACP._replace(
    name="opencode",
    command=("opencode", "acp"),
    variables=("OPENCODE_*", "*_API_KEY", "ANTHROPIC_*", "OPENAI_*", "AZURE_*", *_CLOUDS),
)

KINDS = {kind.name: kind for kind in (BUILTIN, CODEX, CLAUDE, OPENCODE, ACP, SENPI, COMMAND)}
