"""How to start one command."""

from msgspec import Struct

from senpid.processes import tree

TREE_VARIABLE = tree.MARK_VARIABLE  # by which the supervisor finds all that a backend started
MARK_VARIABLE = "SENPID_COMMAND"  # by which we find descendants that left a command's process group


class Launch(Struct):
    """Whoever starts it closes `descriptors`, which the child inherits."""

    argv: list[str]
    cwd: str
    env: dict[str, str]
    descriptors: tuple[int, ...] = ()
    terminal: bool = False  # its output goes to a new pseudo-terminal
    may_linger: bool = False  # what it leaves running counts as part of it
    reports_exit: bool = False  # if it lingers, it writes its exit code to descriptor 0
