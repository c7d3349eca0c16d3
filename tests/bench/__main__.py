"""Measure senpid and its peers in one run. Exits 1 if a group fails, as when senpid gives a wrong answer."""

import argparse
import compileall
import gc
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

from tests.bench import report, servers
from tests.bench.groups import GROUPS
from tests.bench.harness import Bench
from tests.bench.results import DOCS, Results, describe_machine
from tests.bench.rows import CODEX, NEWEST
from tests.support import codex

ROOT = Path(__file__).parents[2]
GROUP_SECONDS = 600


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)} [default: all]")
    parser.add_argument("--out", type=Path, default=ROOT / "build", help="for performance.md, .json and .svg [build]")
    parser.add_argument("--publish", action="store_true", help="write them into docs/")
    parser.add_argument("--newest-codex", type=Path, metavar="PROGRAM", help="a second Codex, beside the pinned one")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="for the inputs [a new one]")
    parser.add_argument("--no-managers", action="store_true", help="leave out supervisord, pm2 and Codex's daemon")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes and one sample; the figures mean nothing")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {min(unknown)!r}; choose from {', '.join(GROUPS)}")
    if options.publish and options.smoke:
        parser.error("the figures of --smoke cannot be published")
    if options.newest_codex and not shutil.which(options.newest_codex.absolute()):
        parser.error(f"{options.newest_codex} is not a program")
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


def measure(name, options, results, *setting):
    """Prints the group's table, and adds it to `results`. A group that fails keeps the rows that it had finished."""
    group, began = import_module(f"tests.bench.groups.{name}"), time.monotonic()
    rows, finished = [], False
    signal.alarm(GROUP_SECONDS)
    try:
        # On a real disk, which /tmp often is not, and short enough for a socket's path.
        with tempfile.TemporaryDirectory(prefix="b", dir="/var/tmp") as folder:
            bench = Bench(Path(folder).resolve(), *setting, seed=options.seed, smoke=options.smoke)
            with bench.cleanup:
                for row in group.measure(bench):
                    rows.append(row)
        finished = True
    except Exception:
        traceback.print_exc()
    signal.alarm(0)
    if not options.smoke:
        os.sync()  # or the next group would pay for this one's writes
    seconds = round(time.monotonic() - began)
    results.add(name, group.__doc__, rows, finished=finished, seed=options.seed, seconds=seconds)
    print(report.table(group.__doc__, rows), flush=True)
    print(f"{name} {'took' if finished else 'FAILED after'} {seconds} s\n", file=sys.stderr, flush=True)
    return finished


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
    codexes = {CODEX: codex.CODEX} | ({NEWEST: str(options.newest_codex.absolute())} if options.newest_codex else {})
    results = Results(DOCS if options.publish else options.out, describe_machine(codexes, managers))
    if options.groups and not results.keep_earlier() and options.publish:
        sys.exit("docs/ has the results of another machine or other versions; publish a full run")
    print(f"seed {options.seed}\n", file=sys.stderr)

    signal.signal(signal.SIGALRM, hang)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.disable()  # a collection in the client would be charged to a server
    with ExitStack() as stack:
        command = [sys.executable, "-m", "tests.support.model"]
        process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE))
        stack.callback(process.kill)
        setting = (SimpleNamespace(port=int(process.stdout.readline())), codexes, managers)
        failed = [name for name in options.groups or GROUPS if not measure(name, options, results, *setting)]
    print(f"{results.summary()}\nWrote performance.md, .json and .svg in {results.folder}")
    if failed:
        sys.exit(f"failed: {' '.join(failed)}; name them in another run to replace only their rows")


main()
