"""Which of the config's rules allows a command."""

import re
import shlex
from collections.abc import Sequence

from senpid.instance.agent_config import CommandRule

# Words in which the shell substitutes nothing: plain characters, escapes, and quoted text with no `$`.
_WORD = r"""(?:[^\s'"\\$`;&|<>()#]|\\[^\n]|'[^']*+'|"(?:[^"\\$`]|\\[^\n])*+")++"""
_SIMPLE_COMMAND = re.compile(rf"{_WORD}(?:[ \t]++{_WORD})*+")


def rule_for(command: str, rules: Sequence[CommandRule]) -> CommandRule | None:
    """The longest rule whose words start `command`, if that is one simple command.

    An assignment before the program cannot match, because no rule may start with one.
    """
    command = command.strip(" \t\n")
    if not rules or not _SIMPLE_COMMAND.fullmatch(command):
        return None
    words = shlex.split(command)
    matching = [rule for rule in rules if words[: len(rule.words)] == rule.words]
    return max(matching, key=lambda rule: len(rule.words), default=None)
