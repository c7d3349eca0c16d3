"""A user's message as the model gets it."""

import base64
import os
import re
from collections.abc import Sequence

from senpid.agent.guidance import Guidance, Skill, why_unreadable
from senpid.agent.history import Entry, NoteEntry, UserEntry
from senpid.agent.host import Host
from senpid.agent.items import ImageInput, Input, LocalImageInput, MentionInput, SkillInput, TextInput
from senpid.agent.sandbox import files
from senpid.agent.sandbox.paths import real

MAX_IMAGE_BYTES = 20 * 1024 * 1024

_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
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
                    images.append(_data_url(os.path.join(cwd, path)))
                except (OSError, ValueError) as error:
                    leave_out(path, error)
    notes = []
    for path in dict.fromkeys(skill_paths):
        try:
            notes.append(NoteEntry(f"<skill>\nFrom {path}:\n\n{guidance.read(path, cwd)}\n</skill>"))
        except (OSError, ValueError) as error:
            leave_out(path, error)
    return [UserEntry("\n".join(texts), tuple(images)), *notes]


def _data_url(path: str) -> str:
    extension = os.path.splitext(path)[1].lower()
    if extension not in _IMAGE_TYPES:
        raise OSError("only PNG, JPEG, GIF and WebP images can be sent")
    data = files.load(real(path), MAX_IMAGE_BYTES).data
    return f"data:image/{_IMAGE_TYPES[extension]};base64,{base64.b64encode(data).decode()}"
