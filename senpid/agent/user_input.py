"""A user's message as the model gets it."""

import os
import re
from collections.abc import Sequence

from senpid.agent.guidance import Guidance, Skill, why_unreadable
from senpid.agent.history import Entry, NoteEntry, UserEntry
from senpid.agent.host import Host
from senpid.agent.images import data_url
from senpid.agent.items import ImageInput, Input, LocalImageInput, MentionInput, SkillInput, TextInput
from senpid.agent.sandbox.paths import real

_SKILL_MENTION = re.compile(r"(?<!\S)\$([\w-]+)")


def entries_for(
    inputs: Sequence[Input], cwd: str, skills: Sequence[Skill], guidance: Guidance, host: Host
) -> list[Entry]:
    """The message, then each skill that it names. Both sides are told of a file that cannot be read."""
    texts, images, skill_paths = [], [], []

    def leave_out(path: str, error: OSError | ValueError) -> None:
        host.warning(f"{path} was left out: {why_unreadable(error)}")
        texts.append(f"[{path} could not be attached]")

    for part in inputs:
        match part:
            case TextInput(text):
                texts.append(text)
                mentioned = set(_SKILL_MENTION.findall(text)) if skills else ()
                skill_paths += [skill.path for skill in skills if skill.name in mentioned]
            case MentionInput(name, path):
                texts.append(f"[{name}]({path})")
            case SkillInput(_, path):
                skill_paths.append(os.path.join(cwd, path))
            case ImageInput(url):
                images.append(url)
            case LocalImageInput(path):
                try:
                    images.append(data_url(real(os.path.join(cwd, path))))
                except (OSError, ValueError) as error:
                    leave_out(path, error)
    notes = []
    for path in dict.fromkeys(skill_paths):
        try:
            notes.append(NoteEntry(f"<skill>\nFrom {path}:\n\n{guidance.read(path, cwd)}\n</skill>"))
        except (OSError, ValueError) as error:
            leave_out(path, error)
    return [UserEntry("\n".join(texts), tuple(images)), *notes]
