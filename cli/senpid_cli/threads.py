"""`threads`, `show` and `interrupt`."""

import time
from contextlib import suppress

import click

from senpid.errors import UsageError
from senpid.instance.paths import Instance
from senpid.jobs import overview
from senpid.jobs import threads as stored
from senpid.jobs.connection import observe
from senpid_cli.common import command, json_option, note, print_json, say, write


@command()
@click.option("--limit", type=click.IntRange(1, 10**9), default=25, show_default=True)
@click.option("--search", metavar="TEXT", help="Only threads whose title has this text.")
@click.option("--here", is_flag=True, help="Only threads of the current folder.")
@click.option(
    "--state",
    "states",
    type=click.Choice(overview.STATES),
    multiple=True,
    help="Only threads in this state; repeatable.",
)
@json_option
def threads(
    instance: Instance, limit: int, search: str | None, here: bool, states: tuple[str, ...], as_json: bool
) -> None:
    """List threads and their states, the latest first.

    \b
    Examples:
      senpid threads --here --limit 5
      senpid threads --state working --state waiting
    """
    folder = stored.working_folder() if here else None
    with observe(instance) as connection:
        listed = list(overview.listed(connection, states=states, folder=folder, search=search, limit=limit))
    if as_json:
        print_json(listed)
        return
    if not listed:
        note("No threads.")
    for thread in listed:
        updated = time.strftime("%Y-%m-%d %H:%M", time.localtime(thread["updatedAt"]))
        line = f"{thread['id']}  {updated}  {thread['state']:<7}  {thread['cwd']}  {stored.title_of(thread)}"
        say(line.replace("\n", " "))


@command()
@click.argument("thread", metavar="THREAD", default="")
@click.option("-f", "--follow", is_flag=True, help="Keep printing what the thread does, until Ctrl-C.")
@click.option("--full", is_flag=True, help="All of each output, and the model's reasoning.")
@json_option
def show(instance: Instance, thread: str, follow: bool, full: bool, as_json: bool) -> None:
    """Print a thread's messages, commands, diffs and errors.

    THREAD is an id, the end of one, a name, or `last` for the latest thread of the current folder.

    \b
    Examples:
      senpid show last
      senpid show -f "fix parser"
    """
    from senpid.jobs.transcript import Detail, turn_blocks
    from senpid_cli.screen import print_blocks, stdout_pipe

    if follow and as_json:
        raise UsageError("--follow cannot be combined with --json", f"{instance.command('events')} prints JSON lines")
    detail = Detail.FULL if full else Detail.NORMAL
    with observe(instance) as connection:
        found = stored.find(connection, thread)
        if follow:
            from senpid.jobs import follow as following

            with suppress(KeyboardInterrupt, BrokenPipeError):
                following.follow(connection, found["id"], detail, print_blocks, stdout_pipe())
            return
        seen = overview.read(connection, [found["id"]])
        turns = (seen.corrected(found["id"], turn) for turn in stored.turns_of(connection, found["id"]))
        if as_json:
            print_json(found | {"turns": list(turns)})
            return
        count = 0
        for count, turn in enumerate(turns, 1):
            write("\n" * (count > 1))
            print_blocks(turn_blocks(turn, detail))
    if seen.is_busy(found["id"]):
        from senpid.jobs import inbox

        print_blocks(block for _, blocks in inbox.waits(instance, seen, found["id"]) for block in blocks)
    elif not count:
        note("No turns.")


@command()
@click.argument("thread", metavar="THREAD", default="")
@json_option
def interrupt(instance: Instance, thread: str, as_json: bool) -> None:
    """End a thread's running turn.

    A job that waits for a usage limit is called off. THREAD is an id, the end of one, a name, or `last` for the
    latest thread of the current folder.

    \b
    Example:
      senpid interrupt last      `senpid threads --state working` lists the busy threads
    """
    from senpid.manage import instances

    if not stored.is_id(thread):  # an id needs no backend, which may be the very thing that is stuck
        with observe(instance) as connection:
            thread = stored.find(connection, thread)["id"]
    outcome = instances.send_command(instance, "interrupt", note, thread=thread.lower())
    if as_json:
        print_json(outcome)
    else:
        say(f"interrupted turn {outcome['turn']}")
