"""Each module is one group of rows: its docstring is the title, and `measure(bench)` yields them."""

GROUPS = (
    "turns",
    "streams",
    "threads",
    "history",
    "replies",
    "files",
    "relay",
    "lifecycle",
    "sleep",
    "agents",
    "crowds",
    "upgrades",
    "interfaces",
    "commands",
    "job_commands",
    "codex_jobs",
)
