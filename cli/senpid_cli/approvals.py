"""`approvals`, `approve`, `deny` and `answer`."""

import select
import sys

import click

from senpid.errors import UsageError
from senpid.instance.paths import Instance
from senpid.jobs import inbox
from senpid.jobs.connection import observe
from senpid.jobs.transcript import Block
from senpid.protocol.types import Json
from senpid_cli.common import check_stdout, command, json_option, note, print_json, say
from senpid_cli.screen import print_blocks

_SIGNAL_SECONDS = 0.2
id_argument = click.argument("word", metavar="ID", required=False)  # so that a missing one gets the candidates


@command()
@json_option
def approvals(instance: Instance, as_json: bool) -> None:
    """List all that waits for a person, in full.

    These are commands, file changes, MCP calls and questions, whichever client started the turn. Wakes nothing.

    \b
    Examples:
      senpid approvals
      senpid approvals --json | jq -r '.[].id'
    """
    waiting = inbox.waiting(instance)
    if as_json:
        print_json(list(map(inbox.as_json, waiting)))
    elif not waiting:
        note("Nothing waits for you.")
    else:
        for number, approval in enumerate(waiting):
            advice = Block("note", f"({inbox.advice(instance, approval)})")
            print_blocks([*[Block("note", "")] * bool(number), *inbox.blocks(approval), advice])


def _settle(
    instance: Instance, approval: Json, result: Json, status: str, as_json: bool, *, shown: bool = False
) -> None:
    check_stdout()
    with observe(instance) as connection:
        inbox.respond(connection, approval, result)
    if as_json:
        print_json({"status": status} | inbox.as_json(approval))
    else:
        print_blocks([] if shown else inbox.blocks(approval))
        say(f"{status} {approval['id']}")


@command()
@id_argument
@click.option("--for-session", is_flag=True, help="And do not ask the same again while the thread stays loaded.")
@json_option
def approve(instance: Instance, word: str | None, for_session: bool, as_json: bool) -> None:
    """Allow what a request asks for.

    ID is from `senpid approvals`, and means that one request for ever.

    \b
    Example:
      senpid approve kqwzt1
    """
    approval = inbox.find(instance, word)
    try:
        result = inbox.request_of(approval).approval(for_session=for_session)
    except UsageError as mistake:
        raise UsageError(mistake.message, inbox.advice(instance, approval)) from None
    _settle(instance, approval, result, "approved", as_json)


@command()
@id_argument
@json_option
def deny(instance: Instance, word: str | None, as_json: bool) -> None:
    """Refuse a request, and let its turn go on.

    \b
    Example:
      senpid deny kqwzt1
    """
    approval = inbox.find(instance, word)
    _settle(instance, approval, inbox.request_of(approval).denial(), "denied", as_json)


@command()
@id_argument
@click.argument("texts", metavar="[TEXT]...", nargs=-1)
@json_option
def answer(instance: Instance, word: str | None, texts: tuple[str, ...], as_json: bool) -> None:
    """Answer a question of the agent or of an MCP server.

    Give one TEXT for each question: a choice, its number, or your own words. With no TEXT you are asked at the
    terminal, where a secret does not show. With -, each line of stdin answers one question.

    \b
    Examples:
      senpid answer kqwzt2 "use the staging database"
      senpid answer kqwzt2
    """
    approval = inbox.find(instance, word)
    request = inbox.request_of(approval)
    if request.questions and not texts:
        result = _ask_at_terminal(approval)
        _settle(instance, approval, result, "denied" if result == request.denial() else "answered", as_json, shown=True)
        return
    if texts == ("-",) and sys.stdin:
        texts = tuple(sys.stdin.buffer.read().decode("utf-8-sig", "replace").splitlines())
    elif len(request.questions) == 1:
        texts = (" ".join(texts),)
    try:
        result = request.answer(texts)
    except UsageError as mistake:
        raise UsageError(mistake.message, inbox.advice(instance, approval)) from None
    _settle(instance, approval, result, "answered", as_json)


def _ask_at_terminal(approval: Json) -> Json:
    from senpid.jobs.keyboard import open_keyboard

    if (keyboard := open_keyboard()) is None:
        raise UsageError("give the answer as TEXT, since there is no terminal to ask at", "- reads it from stdin")
    print_blocks(inbox.blocks(approval), err=True)
    try:
        keyboard.ask(inbox.request_of(approval))
        result = None
        while result is None:
            # Python would not notice a Ctrl-C that came just before a read that blocks.
            result = keyboard.read() if select.select([keyboard], [], [], _SIGNAL_SECONDS)[0] else None
    except KeyboardInterrupt:
        keyboard.withdraw()
        raise
    return result
