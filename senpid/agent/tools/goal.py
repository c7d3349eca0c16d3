"""The tool by which the model ends the thread's goal."""

from typing import Literal

from msgspec import Struct

from senpid.agent.tools.base import Tool, ToolContext, ToolError, parameter, spec


class _Arguments(Struct):
    status: Literal["complete", "blocked"]


async def _run(context: ToolContext, arguments: _Arguments) -> str:
    if context.host.active_goal() is None:
        raise ToolError("there is no active goal")
    context.host.goal_ended(arguments.status)
    return f"The goal is now {arguments.status}."


UPDATE_GOAL = Tool(
    spec(
        "update_goal",
        "End the goal: complete once it is verifiably reached, blocked if it cannot be without the user.",
        {"status": parameter("string", "How the goal ended", enum=["complete", "blocked"])},
    ),
    _Arguments,
    _run,
)
