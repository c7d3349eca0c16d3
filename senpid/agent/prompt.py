"""The model's standing instructions. They hold nothing that changes by itself, to suit prompt caches."""

import sys
from collections.abc import Sequence

from senpid.agent import plan
from senpid.agent.guidance import Instructions, Skill
from senpid.agent.history import NoteEntry
from senpid.agent.settings import ExternalSandbox, FullAccess, ThreadSettings, WorkspaceWrite
from senpid.instance.agent_config import CommandRule

BASE = (
    "You are a coding agent on the user's computer. Answer questions directly. For a task, use the tools: "
    "read before you edit, change no more than is needed, check the result, and report briefly and "
    "truthfully. Never discard the user's work unless they ask."
)

PLAN = (
    "Plan only: read what you need, and change nothing. Ask if something is unclear. When the plan is ready, "
    f"give it in Markdown between the lines {plan.OPEN} and {plan.CLOSE}."
)

INTERRUPTED = NoteEntry("<interrupted>The user interrupted the turn above. Do not resume it unasked.</interrupted>")
CONTINUE = NoteEntry("<continue>Go on working towards the goal.</continue>")


def workspace_instructions(
    settings: ThreadSettings, rules: Sequence[CommandRule], files: Sequence[Instructions], skills: Sequence[Skill]
) -> str:
    sections = [
        BASE if settings.base_instructions is None else settings.base_instructions,
        f"Working folder: {settings.cwd} ({sys.platform}). {_limits(settings, rules)}",
        settings.developer_instructions,
        PLAN if settings.planning else None,
        *(f"# Instructions from {file.path}\n\n{file.text}" for file in files if file.text),
    ]
    if skills:
        listed = "\n".join(f"- {skill.name}: {skill.description} ({skill.path})" for skill in skills)
        sections.append(f"# Skills\n\nWhen a skill fits the task, read its file first and follow it.\n{listed}")
    return "\n\n".join(filter(None, sections))


def subfolder_instructions(file: Instructions) -> NoteEntry:
    return NoteEntry(f"<instructions>\nFrom {file.path}, for the files in that folder:\n\n{file.text}\n</instructions>")


def goal_instructions(objective: str) -> str:
    return f"\n\n# Goal\n\nWork towards this. Call update_goal once it is reached or blocked:\n{objective}"


def _limits(settings: ThreadSettings, rules: Sequence[CommandRule]) -> str:
    policy = settings.sandbox
    if isinstance(policy, FullAccess):
        return "There is no sandbox."
    if isinstance(policy, ExternalSandbox):
        return f"An outer sandbox applies, with network access {policy.network_access}."
    writes = "no writes"
    if isinstance(policy, WorkspaceWrite):
        roots = [
            "the working folder (less .git)",
            *policy.writable_roots,
            *([] if policy.exclude_slash_tmp else ["/tmp"]),
        ]
        writes = "writes only to " + ", ".join(roots)
    beyond = (
        "A command that needs more must ask with sandbox_permissions."
        if settings.may_ask
        else "Nothing more can be granted."
    )
    if rules and isinstance(policy, WorkspaceWrite):
        allowed = ", ".join(f"`{rule.command}`" for rule in rules)
        beyond += f" These get what they need if run alone, with no operator or substitution: {allowed}."
    network = "" if policy.network_access else ", and no network but a private localhost for this thread's commands"
    return f"The sandbox allows {writes}{network}. It hides credentials. {beyond}"
