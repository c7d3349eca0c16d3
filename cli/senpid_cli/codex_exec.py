"""`senpid-codex exec`: `senpid ask`, behind the command line of `codex exec`."""

from pathlib import Path

import click

from senpid.errors import SenpidError, UsageError
from senpid.instance.paths import Instance
from senpid.jobs import job as jobs
from senpid.jobs import prompt, threads
from senpid.jobs.config_flags import feature_assignments, parse_overrides
from senpid.jobs.job import Job
from senpid.jobs.sandbox import FULL_ACCESS, MODE, MODES, PROFILE, READ_ONLY
from senpid.jobs.turn import run_turn
from senpid.worktrees import repository_of, source_of
from senpid_cli.ask import check_outcome, connect_for_turn, open_thread
from senpid_cli.common import check_stdout, command, config_option, feature_options, note, say
from senpid_cli.screen import Narrator, event_printer


def _thread_and_prompt(words: tuple[str, ...], last: bool) -> tuple[bool, str | None, str]:
    """Whether to resume, which thread unless it is the last, and the prompt."""
    resumes, rest = words[:1] == ("resume",), list(words)
    if words[:1] in (("fork",), ("review",), ("help",)):
        raise UsageError(f"senpid-codex has no `exec {words[0]}`", "run Codex itself for it")
    if resumes:
        rest.pop(0)
    if resumes != (last or (resumes and bool(rest))):
        raise UsageError("to resume, write `exec resume THREAD PROMPT` or `exec resume --last PROMPT`")
    thread = rest.pop(0) if resumes and not last else None
    if len(rest) > 1:
        raise UsageError(f"unexpected argument {rest[1]!r}", "quote the prompt, so that it is one argument")
    return resumes, thread, "".join(rest)


@command("exec", context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("words", nargs=-1, metavar="[resume [THREAD]] [PROMPT]")
@config_option
@feature_options
@click.option("-m", "--model", metavar="NAME", help="The model.")
@click.option("-s", "--sandbox", type=click.Choice(MODES), help="What the agent may touch.")
@click.option("--dangerously-bypass-approvals-and-sandbox", "--yolo", "bypass", is_flag=True, help="No sandbox.")
@click.option("-C", "--cd", "folder", metavar="DIR", help="Work in this folder.")
@click.option("--add-dir", "more_folders", metavar="DIR", multiple=True, help="Another folder to write in.")
@click.option("--worktree", is_flag=True, help="Work in a new git worktree and branch.")
@click.option("--skip-git-repo-check", is_flag=True, help="Allow a folder outside any git repository.")
@click.option("--ephemeral", is_flag=True, help="Do not store the thread.")
@click.option("--thread-source", metavar="SOURCE", default=jobs.SCRIPTED, help="How to classify a new thread.")
@click.option("-i", "--image", "images", metavar="FILE,...", multiple=True, help="Attach images.")
@click.option("--output-schema", metavar="FILE", help="A JSON Schema for the answer.")
@click.option("--json", "--experimental-json", "events", is_flag=True, help="Print events as JSON lines.")
@click.option("-o", "--output-last-message", "answer_file", metavar="FILE", help="Also write the answer there.")
@click.option("--color", type=click.Choice(["always", "never", "auto"]), expose_value=False, help="Ignored.")
@click.option("--last", is_flag=True, help="With resume: the latest thread of the folder.")
@click.option("--all", "anywhere", is_flag=True, help="With --last: of any folder.")
def codex_exec(
    instance: Instance,
    words: tuple[str, ...],
    assignments: tuple[str, ...],
    enable: tuple[str, ...],
    disable: tuple[str, ...],
    model: str | None,
    sandbox: str | None,
    bypass: bool,
    folder: str | None,
    more_folders: tuple[str, ...],
    worktree: bool,
    skip_git_repo_check: bool,
    ephemeral: bool,
    thread_source: str,
    images: tuple[str, ...],
    output_schema: str | None,
    events: bool,
    answer_file: str | None,
    last: bool,
    anywhere: bool,
) -> None:
    """Take the command line of `codex exec`, and run the turn on a senpid instance instead.

    \b
    Examples:
      senpid-codex exec --sandbox workspace-write "fix the failing test"
      senpid-codex exec --json resume --last "now commit it"
    """
    resumes, thread, text = _thread_and_prompt(words, last)
    if resumes and (worktree or ephemeral):
        raise UsageError("--worktree and --ephemeral are for a new thread, and cannot be combined with resume")
    check_stdout()
    here = threads.working_folder(folder)
    if not (skip_git_repo_check or bypass or repository_of(here)):
        raise SenpidError(f"{here} is not in a git repository", "to run there all the same, add --skip-git-repo-check")
    config = parse_overrides((*assignments, *feature_assignments(enable, disable)))
    text = prompt.read_prompt(text, note, append_stdin=not resumes)
    job = Job(
        input=prompt.turn_input(text, [path for paths in images for path in paths.split(",")]),
        # `codex exec` never asks, whatever its config says.
        config=jobs.with_settings(config, model=model, mode=FULL_ACCESS if bypass else sandbox, approval="never"),
        folder=here if folder or not resumes else None,
        more_folders=tuple(map(threads.working_folder, more_folders)),
        output_schema=None if output_schema is None else prompt.read_schema(output_schema),
        source=thread_source,
        ephemeral=ephemeral,
    )
    repository = source_of(here) if worktree else None
    listener = event_printer() if events else Narrator(streams=False)
    with connect_for_turn(instance, deltas=False) as connection:
        found = None
        if resumes:
            found = (
                threads.latest(connection, None if anywhere else here)
                if thread is None
                else threads.find(connection, thread, here)
            )
        elif connection.is_built_in and not job.config.keys() & {MODE, PROFILE}:
            # A script counts on Codex's default, which is narrower than that of the built-in agent.
            job = job._replace(config=job.config | {MODE: READ_ONLY})
        opened, _ = open_thread(connection, job, found, repository)
        listener.thread(opened.thread_id)
        report = run_turn(connection, opened, listener, "decline", owns_turn=True)
    check_outcome(report.outcome, as_json=False)
    answer = "".join(report.answers[-1:])
    if answer and not events:
        say(answer)
    if answer_file:
        Path(answer_file).write_text(answer, "utf-8", "replace")
