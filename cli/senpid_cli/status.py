"""`status` and `list`."""

from typing import Any

import click

from senpid.instance.paths import Instance
from senpid.manage import status as inquiry
from senpid_cli.common import command, json_option, note, print_json, safe, say, styled

Status = dict[str, Any]
_MAX_WORK_LINES = 10
_STATES = {
    "running": ("running", "green"),
    "sleeping": ("running, and asleep until the next request", "green"),
    "starting": ("running; its backend is starting", "yellow"),
    "stopping": ("running; its backend is stopping", "yellow"),
    "backoff": ("running; its backend is about to be restarted", "yellow"),
    "unresponsive": ("not working: its backend is unresponsive", "red"),
    "failed": ("not working: its backend has failed", "red"),
}
_WORDS = {
    "stopped": ("stopped", "yellow"),
    "not-running": ("not running", "yellow"),
    "running-unmanaged": ("not running, and another server holds its address", "red"),
    "error": ("in an unknown state", "red"),
}


def headline(found: Status) -> str:
    state = found["backend"]["state"]
    words, colour = _WORDS.get(found["status"]) or _STATES.get(state, (safe(state), "yellow"))
    if state == "sleeping" and found.get("waiting_on_socket"):
        words = "running, and waiting on its socket with no process"
    if found["status"] == "already-running" and words.startswith("running"):
        words = f"already {words}"
    return f"senpid {found['name']} is {styled(words, colour)}"


def show_status(instance: Instance, found: Status, as_json: bool, *, hints: bool = True) -> None:
    if as_json:
        print_json(found)
    else:
        click.echo(headline(found))
        for label, value in _rows(found):
            say(f"  {label:<9}{value}")
    for hint in _hints(instance, found) if hints else ():
        note(f"hint: {hint}")


def _rows(found: Status) -> list[tuple[str, object]]:
    backend = found["backend"]
    rows: list[tuple[str, object]] = [("listen", url) for url in found["listeners"]]
    if problem := found.get("message") or backend.get("error"):
        rows.append(("error", problem))
    if found["pid"] is None or backend["kind"] is None:
        return rows
    facts = [" ".join(filter(None, (backend["kind"], backend["version"]))), backend["state"]]
    if backend["pid"]:
        facts += [f"pid {backend['pid']}", f"{backend['memory_bytes'] / 2**20:.0f} MiB"]
    if backend["restarts"]:
        facts.append(f"restarted {backend['restarts']}x")
    rows += [("senpid", f"{found['version']}, pid {found['pid']}"), ("backend", ", ".join(facts))]
    rows.append(("clients", found["clients"]))
    if threads := found.get("threads"):
        rows.append(("threads", f"{threads['live']} live, {threads['asleep']} asleep"))
        rows += [("faulty", thread["error"]) for thread in threads["faulty"]]
    rows += [("problem", problem) for problem in found.get("problems", ())]
    if found["awake_because"]:
        rows.append(("busy", ", ".join(found["awake_because"])))
    named = [_describe_work(work) for work in found.get("keeping_awake", ()) if work["thread"] or work["client"]]
    rows += [("", line) for line in dict.fromkeys(named if "connections" in found else named[:_MAX_WORK_LINES])]
    if "connections" in found and backend["binary"]:
        rows.append(("binary", backend["binary"]))
    for client in found.get("connections", ()):
        rows.append(("client", f"{_describe_client(client)}, threads: {' '.join(client['threads']) or 'none'}"))
    for thread in found.get("busy_threads", ()):
        waiting = f", waiting for {thread['waiting_for']}" if thread["waiting_for"] else ""
        rows.append(("thread", f"{thread['id']} in {thread['cwd'] or 'an unknown folder'}{waiting}"))
    return rows


def _describe_client(client: Status) -> str:
    place = f"pid {client['pid']}" if client["pid"] else client["address"] or client["transport"]
    return f"{client['name']!r}, {place}"


def _describe_work(work: Status) -> str:
    thread = work["thread"] and f"thread {work['thread']}" + (f" in {work['cwd']}" if work["cwd"] else "")
    client = work["client"] and f"client {_describe_client(work['client'])}"
    return f"{work['what']}: {', '.join(filter(None, (thread, client)))}"


def _hints(instance: Instance, found: Status) -> list[str]:
    backend, run = found["backend"], instance.command
    flags = ", ".join(f"--{key.replace('_', '-')}" for key in found.get("ignored_flags", ()))
    overridden = ", ".join(found.get("overridden_by_flags", ()))
    variables, changes = ", ".join(found.get("ignored_variables", ())), found.get("needs_reload", ())
    candidates = [
        (found["status"] == "not-running", f"run {run('start')}"),
        (found.get("hint"), found.get("hint")),
        (backend["state"] == "failed", f"fix the cause, then run {run('wake')}"),
        (
            backend["state"] == "unresponsive",
            f"it is replaced after the hang timeout, or by {run('reload --now')}",
        ),
        (
            backend.get("binary_changed") and not found.get("code_changed"),
            f"the backend's binary has changed on disk; {run('reload')} swaps it in",
        ),
        (found.get("reload_pending"), "a reload is waiting for a quiet moment"),
        (found.get("stopping"), "it is stopping, once its turns have ended"),
        (found.get("code_changed"), f"senpid's own code has changed on disk; {run('reload')} swaps it in"),
        (
            found.get("cli_version") and not found.get("code_changed"),
            f"this command is senpid {found.get('cli_version')}; {run(inquiry.way_to_upgrade(found))} switches to it",
        ),
        (
            variables,
            f"it was started with another {variables} than this shell has; {run('restart')} takes this shell's",
        ),
        *((True, f"{change}; {run('reload')} applies it") for change in changes if "refused" not in change),
        *((True, change) for change in changes if "refused" in change),
        (flags, f"it runs with different settings for {flags}; use {run('restart')} to change them"),
        (overridden, f"flags of the running instance override the config's {overridden}"),
    ]
    return [str(hint) for applies, hint in candidates if applies]


@command()
@click.option("-v", "--verbose", is_flag=True, help="Add the binary, each client and each busy thread.")
@json_option
def status(instance: Instance, verbose: bool, as_json: bool) -> None:
    """Say whether the instance works. Wakes nothing.

    \b
    Exit status: 0 running or asleep, 1 backend failed or unresponsive,
    3 not running, 4 unknown.

    \b
    Examples:
      senpid status -v
      senpid status --json | jq .backend.state
    """
    found = inquiry.status(instance, verbose=verbose)
    show_status(instance, found, as_json)
    raise click.exceptions.Exit(inquiry.exit_code_of(found))


@command("list")
@json_option
def list_instances(instance: Instance, as_json: bool) -> None:
    """List every instance. Wakes nothing.

    Exits as `status` does for the running instance that is worst off, or 3 if none runs.

    \b
    Example:
      senpid list --json | jq -r '.[].name'
    """
    statuses = [inquiry.status(sibling) for sibling in instance.siblings()]
    if as_json:
        print_json(statuses)
    elif not statuses:
        note("No instance has run yet: run `senpid start`.")
    else:
        say(f"{'NAME':<16} {'STATUS':<18} {'BACKEND':<8} {'STATE':<12} CLIENTS")
        for found in statuses:
            kind, state = (found["backend"][key] or "-" for key in ("kind", "state"))
            say(f"{found['name']:<16} {found['status']:<18} {kind:<8} {state:<12} {found['clients']}")
    raise click.exceptions.Exit(inquiry.overall_exit_code(statuses))
