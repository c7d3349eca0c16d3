"""A code review: one read-only turn, whose answer is the review."""

import shlex

from msgspec.structs import replace

from senpid.agent.engine import Engine
from senpid.agent.items import EnteredReviewMode, ExitedReviewMode, Item, TextInput
from senpid.agent.session import Session
from senpid.agent.settings import ReadOnly
from senpid.server import params
from senpid.server.errors import refusal
from senpid.server.turn import Turn

_INSTRUCTIONS = (
    "This turn is a code review. Change nothing. Read the changes and enough of the code around them to judge them. "
    "Report the bugs and risks that they bring, the worst first, each with its file, its line and the case in which "
    "it goes wrong. Leave out matters of taste. If you find nothing, say so."
)


def describe(target: params.ReviewTarget) -> tuple[str, str]:
    """What clients show, and what the model is asked."""
    match target:
        case params.BaseBranch(branch):
            base = shlex.quote(_stated("branch", branch))
            how = f"`git diff --merge-base {base}` shows them"
            return f"changes against '{branch}'", f"Review this branch's changes against {branch}. {how}."
        case params.Commit(sha, title):
            label = f"commit {_stated('sha', sha)[:7]}" + (f": {title}" if title else "")
            return label, f"Review the commit that `git show {shlex.quote(sha)}` shows."
        case params.CustomReview(instructions):
            return _stated("instructions", instructions), instructions.strip()
    return "current changes", "Review the uncommitted changes: staged, unstaged and untracked. Start with `git status`."


def _stated(name: str, value: str) -> str:
    if not value.strip():
        raise refusal(f"{name} must not be empty")
    return value.strip()


async def run(session: Session, label: str, request: str, engine: Engine, turn: Turn) -> None:
    settings = session.settings
    instructions = "\n\n".join(filter(None, (settings.developer_instructions, _INSTRUCTIONS)))
    sandbox = settings.sandbox if isinstance(settings.sandbox, ReadOnly) else ReadOnly()
    session.settings = replace(settings, sandbox=sandbox, planning=False, developer_instructions=instructions)
    _show(turn, EnteredReviewMode(label))
    try:
        await engine.run_turn(turn, [TextInput(request)])
    finally:
        turn.transcript.announce_completion = True  # clients stay in review mode until they see this
        _show(turn, ExitedReviewMode(turn.transcript.last_text))


def _show(turn: Turn, item: Item) -> None:
    turn.item_started(item)
    turn.item_completed(item)
