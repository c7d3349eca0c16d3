"""How much memory an instance uses, and how much of that is each thread's commands and MCP servers.

No backend says which process is whose. Codex puts the thread's id in each command's environment. Any other
process counts for the thread in whose folder it runs, if only one thread can be meant.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import psutil

from senpid.processes.memory import children_of
from senpid.processes.tree import environment_of
from senpid_cli.top.rows import Row

_BELOW_BACKEND = 2  # the depth at which the backend's own children begin


def measure(supervisor: int, rows: Sequence[Row]) -> Counter[str]:
    """Resident bytes by thread id, with the total under the empty string."""
    ids, by_folder = {row.id for row in rows}, _owners_of_folders(rows)
    used, waiting = Counter[str](), [(supervisor, 0, "")]
    while waiting:
        pid, depth, owner = waiting.pop()
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            used[""] += (resident := process.memory_info().rss)
            if not owner and depth >= _BELOW_BACKEND:
                with suppress(psutil.Error):
                    stated = environment_of(process).get("CODEX_THREAD_ID", "")
                    owner = stated if stated in ids else by_folder.get(process.cwd(), "")
            if owner:
                used[owner] += resident
            waiting += [(child, depth + 1, owner) for child in children_of(pid)]
    return used


def _owners_of_folders(rows: Sequence[Row]) -> dict[str, str]:
    """A folder's only busy thread or, if none is busy, its only thread."""
    sharing: dict[str, list[Row]] = {}
    for row in rows:
        sharing.setdefault(row.cwd, []).append(row)
    candidates = {cwd: [row for row in group if row.is_busy] or group for cwd, group in sharing.items()}
    return {cwd: group[0].id for cwd, group in candidates.items() if len(group) == 1}
