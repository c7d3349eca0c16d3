"""`wait` and `events`."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from senpid.errors import ConfigError, SenpidError, UsageError
from senpid.instance.paths import Instance
from senpid.jobs import threads
from senpid.jobs.connection import observe
from senpid.jobs.outcomes import Outcomes
from senpid.jobs.transcript import Block
from senpid.protocol.types import Json
from senpid_cli.common import check_stdout, command, json_option, note, outcome_error, print_json, say, write
from senpid_cli.common import fail as report
from senpid_cli.screen import print_blocks, stdout_pipe

EXIT_TIMED_OUT = 124
_WORST_FIRST = ("timed-out", "failed", "interrupted")


class _TimedOut(BaseException):
    """No handler of errors may take it for one."""


@contextmanager
def _time_limit(timeout: str | None) -> Iterator[None]:
    """An alarm, because every step can block: connecting, a backend that is starting, or one that hangs."""

    def ring(*_: object) -> None:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        raise _TimedOut

    if timeout is not None and (seconds := _seconds(timeout)) < 10**8:
        signal.signal(signal.SIGALRM, ring)
        signal.setitimer(signal.ITIMER_REAL, seconds, 0.1)  # again, as one just before a blocking call is not noticed
    with suppress(_TimedOut):
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _seconds(timeout: str) -> float:
    from senpid.instance.durations import parse_duration

    try:
        return parse_duration(timeout, "--timeout")
    except ConfigError as mistake:
        raise UsageError(mistake.message) from None


@command()
@click.argument("words", metavar="THREAD...", nargs=-1)
@click.option("--timeout", metavar="DURATION", help="Give up after this long, such as 90s or 2h. The work goes on.")
@json_option
def wait(instance: Instance, words: tuple[str, ...], timeout: str | None, as_json: bool) -> None:
    """Wait for threads to end their work, and print their answers.

    THREAD is an id, the end of one, a name, or `last` for the latest thread of the current folder.

    \b
    Exit status: 0 completed, 1 failed, 124 timed out, 130 interrupted.

    \b
    Examples:
      senpid wait last
      senpid wait --timeout 30m "$(senpid ask --detach 'fix the tests')"
    """
    check_stdout()
    ids: dict[str, str] = {}
    outcomes = Outcomes(lambda thread, blocks: print_blocks([Block("heading", f"thread {thread}"), *blocks], err=True))
    with _time_limit(timeout):
        connection = observe(instance)
        for word in words or ("",):
            ids[word] = threads.find(connection, word)["id"]
        outcomes.wait(connection, list(ids.values()))
    unfinished = {"status": "timed-out", "turn": None, "text": "", "message": f"the work did not end within {timeout}"}
    results = [outcomes.found.get(ids.get(word, "")) or unfinished | {"thread": ids.get(word)} for word in words]
    errors = [_error(result) for result in results]
    results = [
        each | {"message": error.message} if error else each for each, error in zip(results, errors, strict=True)
    ]
    if as_json:
        extra = {"hint": None} if errors[0] else {}  # as in `ask`
        print_json(results if len(results) > 1 else results[0] | extra)
    for word, result, error in zip(words, results, errors, strict=True):
        if len(results) > 1 and not as_json:
            note(f"thread: {result['thread'] or word}")
        if result["text"] and not as_json:
            say(result["text"].removesuffix("\n"))
        if error:
            report(error, False)
    codes = {result["status"]: error.exit_code for result, error in zip(results, errors, strict=True) if error}
    raise click.exceptions.Exit(next((codes[status] for status in _WORST_FIRST if status in codes), 0))


def _error(result: Json) -> SenpidError | None:
    error = outcome_error(result)
    if error and result["status"] == "timed-out":
        error.exit_code = EXIT_TIMED_OUT
    return error


@command()
def events(instance: Instance) -> None:
    """Print a JSON line whenever a turn ends or needs you.

    The first lines are the backend's state and all that waits already. It goes on across stops and restarts of
    the instance, and keeps nothing awake.

    \b
    Example:
      senpid events | jq -c 'select(.event == "needs_input")'
    """
    from senpid.jobs.events import stream

    with suppress(KeyboardInterrupt, BrokenPipeError):
        stream(instance, lambda event: write(f"{json.dumps(event)}\n"), note, stdout_pipe())
