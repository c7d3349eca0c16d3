"""Job commands"""

import os
import pty
import select
import subprocess
import termios
from functools import partial

import psutil

from tests.bench import jobs
from tests.bench.client import PATIENCE_SECONDS, check, now
from tests.bench.groups.threads import add_older_threads
from tests.bench.rows import SENPID, Row, Target, floor, grown
from tests.bench.servers import Supervised
from tests.support import daemon
from tests.support.model import steps
from tests.support.peer import text_input
from tests.support.waiting import wait_until


def measure(bench):
    yield from with_the_built_in_agent(bench)
    yield from in_worktrees(bench)
    yield from while_jobs_run(bench)


def with_the_built_in_agent(bench):
    server = bench.server(Supervised, "builtin")
    _, client = server.start()
    row, command = jobs.beside_status(bench, server)

    def first_line(*words, expect=b"> say hello"):
        began = now()
        with server.spawn(daemon.SENPID, *words, stdout=subprocess.PIPE) as process:
            check(expect in process.stdout.readline(), "the first line is wrong")
            return now() - began

    word, deltas = bench.word(), bench.size(jobs.DELTAS)
    yield row("`ask`, one word", command("ask", "say", word, expect=word))
    yield row("`ask --detach`", command("ask", "--detach", "say", word, expect="thread: "))
    yield row(f"`ask`, {deltas:,} deltas", command("ask", f"stream {deltas}", expect=jobs.counted(deltas)), None)

    oldest = server.used_thread(client, "oldest")
    client.call("thread/name/set", {"threadId": oldest, "name": "the oldest"})
    yield row("`show`, one turn", command("show", oldest, expect="oldest"))
    yield row("`wait`, one turn", command("wait", oldest, expect="oldest"))
    yield row("`approvals`, none", command("approvals", expect="Nothing waits"))
    yield row("`events`: the first line", partial(first_line, "events", expect=b"running"))
    thread, turns, smaller = server.used_thread(client), 1, None
    for size in (bench.size(100), bench.size(100) * 10):
        for _ in range(size - turns):
            client.say(thread, word)
        turns = size
        whole = row(f"`show`, {size:,} turns", command("show", thread, expect=word), None)
        yield grown(whole.name, whole.samples, smaller, 10) if smaller else whole
        smaller = whole
    yield row(f"`show`, {turns:,} turns: the first line", partial(first_line, "show", thread))
    yield row(f"`show -f`, {turns:,} turns: the first line", partial(first_line, "show", "-f", thread))
    yield row(f"`wait`, {turns:,} turns", command("wait", thread, expect=word))

    count = bench.size(1000)
    for _ in range(count):
        client.call("thread/unsubscribe", {"threadId": (latest := server.used_thread(client))})
    yield row(f"`threads`, of {count:,}", command("threads", expect=latest))
    yield row(f"`show last`, of {count:,} threads", command("show", "last", expect="hello"))
    yield row(f"`show NAME`, of {count:,} threads", command("show", "the oldest", expect="oldest"))
    yield row(f"`show END`, the latest of {count:,} threads", command("show", latest[-8:], expect="hello"))
    yield row(f"`show END`, the oldest of {count:,} threads", command("show", oldest[-8:], expect="oldest"), None)


def in_worktrees(bench):
    server, by_hand = bench.server(Supervised, "builtin"), "`git worktree add`, then `ask`"
    server.start()

    def git(*words):
        return server.run("git", "-c", "user.name=bench", "-c", "user.email=bench@localhost", *words)

    def ask(*options):
        return server.senpid("ask", *options, "say", word := bench.word(), expect=word)

    def add_and_ask():
        return git("worktree", "add", folder := bench.folder / bench.word()) + ask("-C", folder)

    git("init")
    made = 0
    for files in (1, bench.size(2000)):
        for number in range(made, files):
            (folder := server.project / str(number // 20)).mkdir(exist_ok=True)
            (folder / bench.word()).write_text(bench.word(500))
        made = files
        git("add", ".")
        git("commit", "--message", "more")
        samples = bench.sample(
            5, {SENPID: (ask, "--worktree"), by_hand: (add_and_ask,)}, lambda job, *words: job(*words)
        )
        yield Row(f"`ask --worktree`, {files:,} file{'s' * (files > 1)}", samples, floor(1.5, by_hand))


def while_jobs_run(bench):
    """The supervisor is new, so it knows the state of no stored thread."""
    server, stored, busy = bench.server(Supervised, "builtin"), bench.size(50_000), bench.size(20)
    template = server.used_thread(server.start()[1])
    server.stop()
    add_older_threads(server.site.instance.store_file, template, [bench.word(40) for _ in range(stored - 1)])
    _, client = server.start()
    row, command = jobs.beside_status(bench, server)

    def start_job(script, **settings):
        thread = client.call("thread/start", server.thread_params() | settings)["thread"]["id"]
        client.call("turn/start", {"threadId": thread, "input": text_input(script), "senpid": {"job": True}})
        client.call("thread/unsubscribe", {"threadId": thread})

    def waiting(count):
        return wait_until(lambda: len(found := client.call("senpid/overview", {})["approvals"]) == count and found)

    def settle(verb):
        took = server.senpid(verb, settled := waiting(busy)[0]["id"], expect=settled)
        wait_until(lambda: waiting(busy)[0]["id"] != settled)
        return took

    yield row(f"`threads`, of {stored:,} that have not worked since the start", command("threads", expect=template))
    for _ in range(busy):
        script = steps(*(f"escalate echo {number}" for number in range(50)))
        start_job(script, sandbox="read-only", approvalPolicy="on-request")
    waiting(busy)
    yield row(f"`approvals`, {busy} among {stored:,} threads", command("approvals", expect="echo 0"))
    yield row(
        f"`threads --state waiting`, {busy} of {stored:,}", command("threads", "--state", "waiting", expect="echo")
    )
    yield row("`approve`", partial(settle, "approve"))
    yield row("`deny`", partial(settle, "deny"))

    server.senpid("restart", "--now")
    client = server.connect()
    for _ in range(busy):
        start_job(steps(*(f"run sleep 2; echo {number}" for number in range(100))))
    name = f"`top`, {stored:,} threads and {busy} that each start a command every 2 s"
    samples = bench.sample(7, {SENPID: ()}, lambda: watch_top(server, busy, 0)[0])
    yield Row(f"{name}: the first screen", samples, Target(500))
    samples = bench.sample(3, {SENPID: ()}, lambda: watch_top(server, busy, 0.1 if bench.smoke else 6)[1], warm_up=0)
    yield Row(f"{name}: its share of a core", samples, Target(3), "%")
    server.senpid("stop", "--now")


def watch_top(server, working, seconds):
    """At 200x50: the milliseconds until it shows the jobs, and then the percentage of a core that it uses."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, 200))
    began, shown = now(), b""

    def read_for(duration):
        deadline = now() + duration * 1000
        while now() < deadline:
            if select.select([ours], [], [], 0.05)[0]:
                os.read(ours, 65536)

    words = ("env", "-u", "COLUMNS", "-u", "LINES", "TERM=xterm-256color", daemon.SENPID, "top")
    with server.spawn(*words, stdin=theirs, stdout=theirs, stderr=theirs) as top:
        try:
            while not (b" %d working" % working in shown and shown.count(b"steps [") >= working):
                check(select.select([ours], [], [], PATIENCE_SECONDS)[0], f"top showed only {shown[-500:]}")
                shown += os.read(ours, 65536)
            took = now() - began
            read_for(seconds / 5)  # it lists the older threads meanwhile
            before = sum(psutil.Process(top.pid).cpu_times()[:2])
            read_for(seconds)
            return took, seconds and 100 * (sum(psutil.Process(top.pid).cpu_times()[:2]) - before) / seconds
        finally:
            top.kill()
            os.close(ours)
            os.close(theirs)
