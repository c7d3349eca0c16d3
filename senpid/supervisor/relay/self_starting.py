"""Keeping a goal or queued input from starting a turn before its thread has its environments back.

Codex starts that turn as it loads the thread, and a resume cannot state environments. Loading under a
profile that denies everything is no way out: its denials outlast later changes of the sandbox.
"""

from contextlib import suppress

from senpid.protocol.errors import INTERNAL_ERROR, RpcError
from senpid.relay.fields import rows, text
from senpid.supervisor.relay.threads import Thread
from senpid.supervisor.relay.upstream import Upstream


async def hold_back(monitor: Upstream, thread: Thread) -> None:
    """Call before the load. Raises RpcError for queued input, which cannot be paused."""
    about = {"threadId": thread.id}
    if rows(await monitor.try_ask("thread/queue/list", about), "data"):
        raise RpcError(
            INTERNAL_ERROR,
            "its queued input would run before its environments are restored; "
            "read that with thread/queue/list, and remove it with thread/queue/delete",
        )
    if text(await monitor.try_ask("thread/goal/get", about), "goal", "status") == "active":
        thread.goal_held = True
        await _set_goal(monitor, thread, "paused")


async def let_go(monitor: Upstream, thread: Thread) -> None:
    """Call once the thread has its rights, or was not loaded after all."""
    if thread.goal_held:
        with suppress(RpcError):  # a client has cleared it meanwhile
            await _set_goal(monitor, thread, "active")
        thread.goal_held = False


async def _set_goal(monitor: Upstream, thread: Thread, status: str) -> None:
    await monitor.ask("thread/goal/set", {"threadId": thread.id, "status": status, "origin": "automatic"})
