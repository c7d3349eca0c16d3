"""`top`: a live view of every running instance.

    board.py       what is known, kept up to date by a thread for each instance
    rows.py        a thread as a row, and the words in it
    memory.py      how much memory an instance uses, and for which thread
    actions.py     what the keys do to an instance
    app.py         the Textual app, and its first screen
    keys.py        the keys that act on one thread
    panels.py      the parts of the first screen, with table.py
    dialogs.py     approving, answering, confirming and writing a message
    transcript.py  one thread's transcript

The first four do blocking I/O or none, and do not import Textual.
"""

import gc
import sys

import click

from senpid.errors import UsageError
from senpid.instance.paths import Instance
from senpid_cli.common import command


@command()
def top(instance: Instance) -> None:
    """Show every instance's threads live, and answer them.

    Those that wait for you come first. Keys open a transcript, approve, deny, interrupt and send a message. With
    -n, it shows that instance alone. It keeps nothing awake.

    \b
    Example:
      senpid top
    """
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
        raise UsageError("top needs a terminal", f"for a script, use {instance.command('threads --json')}")
    from senpid_cli.top.board import Board

    gc.disable()  # importing Textual makes many objects and no garbage
    is_named = click.get_current_context().get_parameter_source("name") is click.core.ParameterSource.COMMANDLINE
    with Board(instance, alone=is_named) as board:  # it asks the instances while Textual loads
        from senpid_cli.top.app import Top

        app = Top(board)
        gc.freeze()
        gc.enable()
        app.run()
    if board.fault:
        raise board.fault
