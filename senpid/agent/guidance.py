"""What people wrote for the agent: AGENTS.md files and skills."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from senpid.agent import edits
from senpid.agent.sandbox import files
from senpid.agent.sandbox.access import Access, Right, Secrets
from senpid.agent.sandbox.git import is_repository
from senpid.agent.sandbox.paths import ancestors, real
from senpid.agent.settings import ReadOnly, ThreadSettings
from senpid.errors import describe

MAX_INSTRUCTION_CHARS = 32 * 1024  # of each AGENTS.md
_MAX_DESCRIPTION_CHARS = 1024
# In each folder, the first of these counts.
_INSTRUCTION_NAMES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_SKILL_FOLDERS = (".agents/skills", ".codex/skills", ".claude/skills")
_MAX_SKILL_DEPTH = 3
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.{0,16384}?)\n---[ \t]*(\n|$)", re.S)
_FIELD = re.compile(r"""^["']?(name|description)["']?[ \t]*:(.*(?:\n(?:[ \t].*|$))*)""", re.M)

Scope = Literal["user", "repo"]


class Skill(Struct, frozen=True):
    name: str
    description: str
    path: str
    scope: Scope

    def is_among(self, names_and_paths: Sequence[str]) -> bool:
        return self.name in names_and_paths or self.path in names_and_paths


class SkillError(Struct, frozen=True):
    path: str
    message: str


class SkillCatalog(Struct):
    skills: list[Skill] = []
    errors: list[SkillError] = []


class Instructions(Struct, frozen=True):
    """One AGENTS.md. `problem` says why `text` is not all of it."""

    path: str
    text: str
    problem: str | None = None


class _FrontMatter(Struct):
    description: str
    name: str = ""


class Guidance:
    """Looks at the disk each time, but reads a file again only when it has changed."""

    def __init__(self, secrets: Secrets) -> None:
        self.extra_skill_folders: Sequence[str] = ()
        self._secrets = secrets
        self._instructions = functools.lru_cache(256)(self._read_instructions)
        self._skill = functools.lru_cache(4096)(self._read_skill)

    def instructions(self, cwd: str) -> list[Instructions]:
        """The user's own, then the project's from its root down to `cwd`."""
        users = self._in_folders(self._secrets.user_folders(), cwd)[:1]
        return list(dict.fromkeys([*users, *self._in_folders(_project_folders(cwd), cwd)]))

    def instructions_towards(self, paths: Iterable[Path], cwd: str) -> list[Instructions]:
        """Those of the subfolders of `cwd` that hold these files or folders, outermost first."""
        names = {os.path.normpath(path) for path in paths if len(str(path)) <= files.MAX_PATH_CHARS}
        below = os.path.normpath(cwd).rstrip("/") + "/"
        folders = {folder for name in names for folder in ancestors(name)}
        return self._in_folders(sorted(each for each in folders if each.startswith(below) and each != below), cwd)

    def _in_folders(self, folders: Iterable[str], cwd: str) -> list[Instructions]:
        found = []
        for folder in folders:
            for path in (f"{folder}/{name}" for name in _INSTRUCTION_NAMES):
                if version := _version(path):
                    found.append(self._instructions(path, cwd, version))
                    break
        return found

    def skills(self, cwd: str) -> SkillCatalog:
        """Of two skills with one name, the one nearer to `cwd` wins."""
        project = [f"{folder}/{name}" for folder in reversed(_project_folders(cwd)) for name in _SKILL_FOLDERS]
        users = [f"{self._secrets.config_folder}/skills", *(os.path.expanduser(f"~/{name}") for name in _SKILL_FOLDERS)]
        roots: dict[str, Scope] = dict.fromkeys(project, "repo")
        roots |= dict.fromkeys([*users, *self.extra_skill_folders], "user")
        skills: dict[str, Skill] = {}
        errors = []
        for root, scope in roots.items():
            for path, version in _skill_files(root, _MAX_SKILL_DEPTH):
                skill = self._skill(path, cwd, version, scope)
                if isinstance(skill, Skill):
                    skills.setdefault(skill.name, skill)
                else:
                    errors.append(skill)
        return SkillCatalog(list(skills.values()), errors)

    def read(self, path: str, cwd: str) -> str:
        """A project's file may be a link to the key, so these are read under the sandbox's rules too."""
        target = real(path)
        access = Access(ThreadSettings(cwd=cwd, sandbox=ReadOnly()), self._secrets)
        users_own = target.name in _INSTRUCTION_NAMES and target.parent in map(real, self._secrets.user_folders())
        if access.tool_right(target) is Right.NONE and not users_own:
            raise PermissionError("it leads to a file that the sandbox hides")
        return edits.plain(files.load(target).data.decode())

    def _read_instructions(self, path: str, cwd: str, version: object) -> Instructions:
        try:
            text = self.read(path, cwd).strip()
        except (OSError, ValueError) as error:
            return Instructions(path, "", f"{path} was left out: {why_unreadable(error)}")
        if len(text) > MAX_INSTRUCTION_CHARS:
            problem = f"only the first {MAX_INSTRUCTION_CHARS} characters of {path} are used"
            return Instructions(path, text[:MAX_INSTRUCTION_CHARS], problem)
        return Instructions(path, text)

    def _read_skill(self, path: str, cwd: str, version: object, scope: Scope) -> Skill | SkillError:
        try:
            found = _FRONT_MATTER.match(self.read(path, cwd))
            if found is None:
                return SkillError(path, "it must start with YAML front matter between two lines of ---")
            front = _front_matter(found[1])
        except msgspec.ValidationError as error:
            return SkillError(path, f"bad front matter: {' '.join(str(error).split())}")
        except (OSError, ValueError) as error:
            return SkillError(path, why_unreadable(error))
        description = " ".join(front.description.split())[:_MAX_DESCRIPTION_CHARS]
        return Skill(" ".join(front.name.split()) or Path(path).parent.name, description, path, scope)


def _front_matter(text: str) -> _FrontMatter:
    """People write it as prose, with colons and brackets that YAML reads otherwise. Then each key is read by itself."""
    import yaml

    with contextlib.suppress(yaml.YAMLError, msgspec.ValidationError, RecursionError):
        return msgspec.convert(yaml.load(text, yaml.BaseLoader), _FrontMatter)
    fields = {}
    for key, written in _FIELD.findall(text):
        try:
            value = yaml.load(f"key:{written}", yaml.BaseLoader)["key"]
        except (yaml.YAMLError, RecursionError, TypeError):
            value = None
        fields[key] = value if isinstance(value, str) else written
    return msgspec.convert(fields, _FrontMatter)


def why_unreadable(error: OSError | ValueError) -> str:
    return error.strerror or describe(error) if isinstance(error, OSError) else "it is not UTF-8 text"


def _project_folders(cwd: str) -> list[str]:
    """From the repository's root down to `cwd`."""
    folders = ancestors(cwd)
    root = next((depth for depth, folder in enumerate(folders) if is_repository(folder)), 0)
    return list(folders[root::-1])


def _version(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path) if os.access(path, os.F_OK) else None  # most are absent, and an exception is slow
    except (OSError, ValueError):
        return None
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _skill_files(folder: str, depth: int) -> list[tuple[str, object]]:
    if not os.access(folder, os.F_OK):
        return []
    try:
        names = sorted(name for name in os.listdir(folder) if name.isprintable() and not name.startswith("."))
    except OSError:
        return []
    found: list[tuple[str, object]] = []
    for name in names:
        path = f"{folder}/{name}/SKILL.md"
        if version := _version(path):
            found.append((path, version))
        elif depth > 1 and not os.path.islink(f"{folder}/{name}"):
            found += _skill_files(f"{folder}/{name}", depth - 1)
    return found
