"""Measure senpid and its peers in one run. Exits 1 if senpid gives a wrong answer."""

import argparse
import compileall
import gc
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

from tests.bench import chart, report, servers
from tests.bench.groups import GROUPS
from tests.bench.harness import Bench

ROOT = Path(__file__).parents[2]
GROUP_SECONDS = 600
TABLES = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.S)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)} [default: all]")
    parser.add_argument("--out", type=Path, default=ROOT / "build", help="for performance.json and .svg [build]")
    parser.add_argument("--publish", action="store_true", help="a patient run, written into docs/")
    parser.add_argument("--patient", action="store_true", help="also measure Codex with 64 clients and 1,000 turns")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="for the inputs [a new one]")
    parser.add_argument("--no-managers", action="store_true", help="leave out supervisord, pm2 and Codex's daemon")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes and one sample; the figures mean nothing")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {min(unknown)!r}; choose from {', '.join(GROUPS)}")
    if options.publish and (options.groups or options.smoke):
        parser.error("--publish needs a full run")
    if sys.platform != "linux":
        parser.error("the benchmark reads /proc, so it needs Linux")
    return options


def isolate():
    """Start again with no network but loopback, if this user can: pm2 and Codex's daemon look for updates."""
    rights = [] if os.getuid() == 0 else ["--map-root-user"]
    inside = ["unshare", *rights, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if shutil.which("unshare") and subprocess.run([*inside, "true"], capture_output=True).returncode == 0:
        os.execvp("unshare", [*inside, sys.executable, "-m", "tests.bench", "--isolated", *sys.argv[1:]])


def find_managers(isolated):
    candidates = {
        "Codex daemon": (servers.CodexDaemon, isolated, "a network namespace"),
        "supervisord": (servers.Supervisord, servers.SUPERVISORD.exists(), "the `bench` extra"),
        "pm2": (servers.Pm2, isolated and shutil.which("pm2"), "`pm2` on PATH and a network namespace"),
    }
    for name, (_, available, needs) in candidates.items():
        if not available:
            print(f"{name} is left out: it needs {needs}", file=sys.stderr)
    return {name: manager for name, (manager, available, _) in candidates.items() if available}


def hang(*_):
    raise TimeoutError(f"a group took over {GROUP_SECONDS} s")


def measure(options, managers):
    """Prints each group's table as it is done, and returns the rows by title."""
    groups = {}
    signal.signal(signal.SIGALRM, hang)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.disable()  # a collection in the client would be charged to a server
    with ExitStack() as stack:
        command = [sys.executable, "-m", "tests.support.model"]
        process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE))
        stack.callback(process.kill)
        model = SimpleNamespace(port=int(process.stdout.readline()))
        for name in options.groups or GROUPS:
            group, began = import_module(f"tests.bench.groups.{name}"), time.monotonic()
            signal.alarm(GROUP_SECONDS)
            # On a real disk, which /tmp often is not, and short enough for a socket's path.
            with tempfile.TemporaryDirectory(prefix="b", dir="/var/tmp") as folder:
                scope = {"smoke": options.smoke, "patient": options.patient or options.publish}
                bench = Bench(Path(folder).resolve(), model, options.seed, managers, **scope)
                with bench.cleanup:
                    groups[group.__doc__] = rows = list(group.measure(bench))
            os.sync()  # or the next group would pay for this one's writes
            print(report.table(group.__doc__, rows), flush=True)
            print(f"{name} took {time.monotonic() - began:.0f} s\n", file=sys.stderr, flush=True)
    signal.alarm(0)
    return groups


def main():
    options = parse_arguments()
    if not (options.isolated or options.no_managers):
        isolate()
    for name in list(os.environ):
        if name.startswith(("XDG_", "SENPID_", "CODEX_", "OPENAI_", "PM2_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    for package in ("senpid", "cli"):  # as an installer does, whatever PYTHONDONTWRITEBYTECODE says
        compileall.compile_dir(ROOT / package, quiet=1)
    managers = {} if options.no_managers else find_managers(options.isolated)
    print(f"seed {options.seed}\n", file=sys.stderr)
    groups = measure(options, managers)

    results = {"format": 1, "seed": options.seed, "machine": report.describe_machine(managers)}
    results["groups"] = {title: [report.as_json(row) for row in rows] for title, rows in groups.items()}
    out = ROOT / "docs" if options.publish else options.out
    out.mkdir(parents=True, exist_ok=True)
    (out / "performance.json").write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")
    (out / "performance.svg").write_text(chart.draw(groups, report.caption(results)))
    verdicts = [row.met for rows in groups.values() for row in rows if row.target]
    summary = f"{sum(map(bool, verdicts))} of {len(verdicts)} targets met. {report.caption(results)}.\n"
    if options.publish:
        page, tables = out / "performance.md", [report.table(title, rows) for title, rows in groups.items()]
        page.write_text(TABLES.sub(lambda _: "\n".join([summary, *tables]), page.read_text()))
    print(f"{summary}Wrote performance.json and performance.svg in {out}")


main()
