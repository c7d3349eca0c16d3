"""`ask`, and the running of a job, which `senpid-codex exec` shares."""

import sys
from pathlib import Path

import click

from senpid import worktrees
from senpid.errors import SenpidError, UsageError
from senpid.instance.paths import Instance
from senpid.jobs import job as jobs
from senpid.jobs import prompt, threads
from senpid.jobs.config_flags import parse_overrides
from senpid.jobs.connection import TEXT_DELTA, UNHEARD, Connection, connect
from senpid.jobs.job import Job, Opened
from senpid.jobs.keyboard import open_keyboard
from senpid.jobs.listener import TurnListener
from senpid.jobs.sandbox import MODES
from senpid.jobs.turn import OnApproval, run_turn
from senpid.protocol.types import Json
from senpid_cli.common import (
    check_stdout,
    command,
    config_option,
    fail,
    json_option,
    note,
    outcome_error,
    print_json,
    say,
)
from senpid_cli.screen import Narrator, event_printer

_SETTINGS = ("-C", "--model", "--effort", "--sandbox", "--approval", "-c", "--output-schema")


def connect_for_turn(instance: Instance, *, deltas: bool) -> Connection:
    return connect(instance, note, start=True, mute=UNHEARD if deltas else (*UNHEARD, TEXT_DELTA))


def open_thread(connection: Connection, job: Job, thread: Json | None, repository: Path | None) -> tuple[Opened, Json]:
    """Resume `thread` or start one, in a worktree of `repository` if given. Also returns what `--json` says of that."""
    if thread:
        return jobs.resume_thread(connection, job, thread), {}
    if repository is None:
        return jobs.start_thread(connection, job), {}
    made = worktrees.create(connection.instance, repository, job.folder or threads.working_folder(), job.title, note)
    opened = jobs.start_thread(connection, job._replace(folder=threads.checked_path(made.folder)))
    return opened, {"worktree": made.path, "branch": made.branch}


def check_outcome(outcome: Json, as_json: bool) -> None:
    """Exit unless the turn has completed, or has been left to run."""
    if error := outcome_error(outcome):
        raise fail(error, as_json, **outcome | {"message": error.message})


def _check_combination(given: dict[str, object]) -> None:
    """`given` has each option's value, by its flag."""
    conflicts = {
        "--events": ("--json", "--detach"),
        "--worktree": ("--thread",),
        "--steer": _SETTINGS,  # a running turn keeps its own
    }
    for flag, others in conflicts.items():
        for other in others:
            if given[flag] and given[other]:
                raise UsageError(f"{flag} cannot be combined with {other}")
    if given["--steer"] and not given["--thread"]:
        raise UsageError("--steer needs --thread")
    if given["--detach"] and given["--on-approval"] not in (None, "wait"):
        raise UsageError("a detached job's approvals always wait", "with `--approval never`, it asks for none")


def _on_approval(stated: str | None, detach: bool) -> OnApproval:
    if stated == "wait" or detach:
        return "wait"
    if stated != "decline" and (keyboard := open_keyboard()):
        return keyboard
    if stated == "ask":
        raise UsageError("--on-approval ask needs a terminal", "use `--on-approval wait`, and answer elsewhere")
    return "decline"


@command()
@click.argument("words", metavar="PROMPT...", nargs=-1)
@click.option("--thread", metavar="THREAD", help="Continue this thread: an id, the end of one, a name, or last.")
@click.option("-C", "--cd", "folder", metavar="DIR", help="Work in this folder.")
@click.option("--model", metavar="NAME", help="The model.")
@click.option("--effort", metavar="LEVEL", help="How hard the model reasons, such as low or high.")
@click.option("--sandbox", type=click.Choice(MODES), help="What the agent may touch.")
@click.option("--approval", type=click.Choice(jobs.APPROVAL_POLICIES), help="When the agent must ask.")
@config_option
@click.option("--image", "images", metavar="FILE", multiple=True, help="Attach an image.")
@click.option("--output-schema", metavar="FILE", help="A JSON Schema for the answer.")
@click.option("--title", metavar="TEXT", help="Name the thread.")
@click.option("--worktree", is_flag=True, help="Work in a new git worktree and branch, made from HEAD.")
@click.option("--steer", is_flag=True, help="Add to the thread's running turn, rather than wait for its end.")
@click.option(
    "--on-approval",
    type=click.Choice(["ask", "wait", "decline"]),
    help="Ask at the terminal, wait for another client, or decline [default: ask; decline with no terminal].",
)
@click.option("--events", is_flag=True, help="Print the JSON lines of `codex exec --json`.")
@click.option("--detach", is_flag=True, help="Print the thread's id, and leave the turn running.")
@json_option
def ask(
    instance: Instance,
    words: tuple[str, ...],
    thread: str | None,
    folder: str | None,
    model: str | None,
    effort: str | None,
    sandbox: str | None,
    approval: str | None,
    assignments: tuple[str, ...],
    images: tuple[str, ...],
    output_schema: str | None,
    title: str | None,
    worktree: bool,
    steer: bool,
    on_approval: str | None,
    events: bool,
    detach: bool,
    as_json: bool,
) -> None:
    """Run one turn, and stream the answer or leave it running.

    Starts the instance if need be. A piped stdin follows the prompt; with no PROMPT, or -, it is the prompt.

    \b
    Examples:
      senpid ask "why does the build fail?"
      git diff | senpid ask "review this"
      senpid ask --thread last "fix it"
      senpid ask --detach --worktree --title tests "add the missing tests"
    """
    context = click.get_current_context()
    _check_combination(
        {flag: context.params.get(each.name or "") for each in context.command.params for flag in each.opts}
    )
    for flag, value in (("--thread", thread), ("-C", folder), ("--title", title)):
        if value is not None and not value.strip():  # as from a variable that a script forgot to set
            raise UsageError(f"{flag} is empty")
    check_stdout()
    config = parse_overrides(assignments)
    job = Job(
        config=jobs.with_settings(config, model=model, effort=effort, mode=sandbox, approval=approval),
        folder=threads.working_folder(folder) if folder or not thread else None,
        output_schema=None if output_schema is None else prompt.read_schema(output_schema),
        input=prompt.turn_input(prompt.read_prompt(" ".join(words), note), images),
        title=title,
        steer=steer,
        detached=detach,
    )
    repository = worktrees.source_of(threads.working_folder(folder)) if worktree else None
    approver = _on_approval(on_approval, detach)
    # With a schema, only the last message fits it.
    streams = not (as_json or events or detach or output_schema)
    listener: TurnListener = event_printer() if events else Narrator(streams=streams)
    # The text of a message that a crash cuts is made from its deltas.
    with connect_for_turn(instance, deltas=not (events or detach)) as connection:
        found = None if thread is None else threads.find(connection, thread, job.folder)
        opened, place = open_thread(connection, job, found, repository)
        try:
            if not (detach and sys.stdout.isatty()):  # where the same id is about to follow
                listener.thread(opened.thread_id)
            report = run_turn(connection, opened, listener, approver, detach=detach)
        except BrokenPipeError:
            hint = f"see {instance.command(f'show {opened.thread_id}')}"
            raise SenpidError("stdout was closed before the answer ended", hint) from None
        except SenpidError as error:
            raise fail(error, as_json, thread=opened.thread_id, **place) from None
    outcome = report.outcome | place
    if output_schema and "text" in outcome:
        outcome["text"] = "".join(report.answers[-1:])
    check_outcome(outcome, as_json)
    if as_json:
        print_json(outcome)
    elif not (streams or events):
        say(report.thread_id if detach else outcome["text"])
