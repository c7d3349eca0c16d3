"""`threads`, `show` and `interrupt`."""

import time

import click

from senpid.instance.paths import Instance
from senpid.jobs import threads as stored
from senpid.jobs.connection import connect
from senpid_cli.common import command, json_option, note, print_json, say, write


@command()
@click.option("--limit", type=click.IntRange(1, 10**9), default=25, show_default=True)
@click.option("--search", metavar="TEXT", help="Only threads whose title has this text.")
@click.option("--here", is_flag=True, help="Only threads of the current folder.")
@json_option
def threads(instance: Instance, limit: int, search: str | None, here: bool, as_json: bool) -> None:
    """List threads, the latest first.

    \b
    Example:
      senpid threads --here --limit 5
    """
    folder = stored.working_folder() if here else None
    with connect(instance) as connection:
        listed = list(stored.listed(connection, folder=folder, search=search, limit=limit))
    if as_json:
        print_json(listed)
        return
    if not listed:
        note("No threads.")
    for thread in listed:
        updated = time.strftime("%Y-%m-%d %H:%M", time.localtime(thread["updatedAt"]))
        state = "active" if thread["status"]["type"] == "active" else "idle"
        say(f"{thread['id']}  {updated}  {state:<6}  {thread['cwd']}  {stored.title_of(thread)}".replace("\n", " "))


@command()
@click.argument("thread")
@click.option("--full", is_flag=True, help="All of each output, and the model's reasoning.")
@json_option
def show(instance: Instance, thread: str, full: bool, as_json: bool) -> None:
    """Print a thread's messages, commands, diffs and errors.

    THREAD is an id, the end of one, a name, or `last` for the latest thread of the current folder.

    \b
    Example:
      senpid show last
    """
    from senpid.jobs.transcript import Detail, turn_blocks
    from senpid_cli.screen import print_blocks

    with connect(instance) as connection:
        found = stored.find(connection, thread)
        turns = stored.turns_of(connection, found["id"])
        if as_json:
            print_json(found | {"turns": list(turns)})
            return
        count = 0
        for count, turn in enumerate(turns, 1):
            write("\n" * (count > 1))
            print_blocks(turn_blocks(turn, Detail.FULL if full else Detail.NORMAL))
    if not count:
        note("No turns.")


@command()
@click.argument("thread")
@json_option
def interrupt(instance: Instance, thread: str, as_json: bool) -> None:
    """End a thread's running turn.

    THREAD is an id, the end of one, a name, or `last` for the latest thread of the current folder.

    \b
    Example:
      senpid interrupt last      `senpid status -v` lists the busy threads
    """
    from senpid.manage import instances

    if not stored.is_id(thread):  # an id needs no backend, which may be the very thing that is stuck
        with connect(instance) as connection:
            thread = stored.find(connection, thread)["id"]
    outcome = instances.order(instance, "interrupt", note, thread=thread.lower())
    if as_json:
        print_json(outcome)
    else:
        say(f"interrupted turn {outcome['turn']}")
