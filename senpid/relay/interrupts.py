"""Interrupting a thread's running turn, whoever started it."""

from senpid.relay import connections
from senpid.relay.actions import Done
from senpid.relay.context import Context
from senpid.relay.fields import rows, text
from senpid.relay.state import Interruption


def advance(context: Context, task: Interruption) -> None:
    thread, about = context.state.threads.get(task.thread_id), {"threadId": task.thread_id}
    task.step += 1
    if task.step == 1 and thread and not thread.ephemeral:
        # A goal's turn may have had no client to see it start. An ephemeral thread has no history to ask.
        latest = {"limit": 1, "sortDirection": "desc", "itemsView": "notLoaded"}
        connections.ask(context, task, "thread/turns/list", about | latest)
    elif task.step <= 2:
        task.step = 2
        stored = rows(task.results, "thread/turns/list", "data")
        running = (text(turn, "id") for turn in stored if text(turn, "status") == "inProgress")
        task.turn_id = next(running, thread.turn_id if thread else "")
        connections.ask(context, task, "turn/interrupt", about | {"turnId": task.turn_id})
    elif task.command_id:
        context.actions.append(Done(task.command_id, {"turn": task.turn_id}, task.errors.get("turn/interrupt", "")))
